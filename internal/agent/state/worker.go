package state

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"

	"nomad-driver-elastic/internal/agent/state/copies"
	"nomad-driver-elastic/internal/base/printable"
)

var (
	errWorkerGone = errors.New("it has ended")
	errLeftLoop   = errors.New("it has left the loop")
)

// A worker is a process that has made a State.
type worker struct {
	*Generation
	rank int
	// progress is where it counts its steps.
	progress *os.File
	// reading holds the files that it resumes from, and offer the ones that it writes. Both are for serveCalls.
	reading []*copies.Reader
	offer   *offer

	orders  *line
	lastID  int
	replies map[int]reply
	inLoop  bool
	gone    bool
	// described is its callDescribe, once that has come.
	described *call
}

func (g *Generation) serveCalls(rank int, l line) {
	w := &worker{Generation: g, rank: rank, replies: map[int]reply{}}
	var err error
	if w.progress, err = copies.NewFile(); err == nil {
		defer w.end()
		err = w.progress.Truncate(8)
	}
	g.change(func() {
		if earlier := g.workers[rank]; earlier != nil && !earlier.gone {
			err = fmt.Errorf("another process of rank %d has a State", rank)
		} else if err == nil {
			g.workers[rank], g.attached = w, true
		}
	})
	if err != nil {
		l.refuse(err)
		return
	}
	defer context.AfterFunc(g.ctx, func() { _ = l.CloseRead() })()
	l.send(answer{}, w.progress)
	for {
		var c call
		if l.receive(&c) != nil {
			return
		}
		if result, files, err := w.serve(c); err != nil {
			l.refuse(err)
		} else {
			l.send(result, files...)
		}
	}
}

func (w *worker) serve(c call) (_ answer, _ []*os.File, err error) {
	switch c.Kind {
	case callResume:
		p, err := w.awaitPlan()
		if err != nil {
			return answer{}, nil, err
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		return answer{Step: p.id.Step, Ranks: len(p.ranks), Run: w.runID}, nil, nil
	case callOpen:
		reader, err := w.openFile(c.Rank, c.Part)
		if err != nil {
			return answer{}, nil, err
		}
		w.reading = append(w.reading, reader)
		return answer{Size: reader.Size}, []*os.File{reader.File}, nil
	case callBegin:
		w.stopReading()
		return answer{Text: w.begin(c)}, nil, nil
	case callDescribe:
		w.change(func() { w.described = &c })
	case callOffer:
		files, err := w.takeOffer(c)
		return answer{}, files, err
	case callWritten:
		err = w.commitOffer()
	case callWithdraw:
		w.dropOffer()
	case callLeave:
		w.leave(c.Failing)
		w.confirmLastStep(c.Step)
	case callNote:
		w.note(printable.Line(c.Text))
	default:
		err = fmt.Errorf("the agent knows no call %.20q", c.Kind)
	}
	return answer{}, nil, err
}

// leave holds a worker that is about to die of a lost peer. Its exit would take longer than a kill.
func (w *worker) leave(failing bool) {
	held := false
	w.change(func() { w.inLoop, held = false, failing && w.broken })
	if held {
		<-w.ctx.Done()
	}
}

func (w *worker) stopReading() {
	for _, reader := range w.reading {
		_ = reader.Close()
	}
	w.reading = nil
}

func (w *worker) end() {
	w.stopReading()
	w.dropOffer()
	var count [8]byte
	_, _ = w.progress.ReadAt(count[:], 0)
	_ = w.progress.Close()
	w.change(func() {
		w.gone, w.inLoop = true, false
		w.steps = max(w.steps, int64(binary.NativeEndian.Uint64(count[:])))
	})
}

func (g *Generation) takeReplies(rank int, l line) {
	var w *worker
	g.change(func() {
		if w = g.workers[rank]; w != nil {
			w.orders = &l
		}
	})
	if w == nil {
		return
	}
	l.send(answer{})
	for {
		var r reply
		if l.receive(&r) != nil {
			return
		}
		g.change(func() { w.replies[r.ID] = r })
	}
}

func (w *worker) give(o order) (id int) {
	w.mu.Lock()
	w.lastID++
	o.ID = w.lastID
	orders := w.orders
	w.mu.Unlock()
	orders.send(o)
	return o.ID
}

// obey gives an order, and waits for the reply.
func (w *worker) obey(ctx context.Context, o order) (r reply, err error) {
	id := w.give(o)
	answered := w.await(ctx, func() (answered bool) {
		switch r, answered = w.replies[id]; {
		case answered:
			delete(w.replies, id)
			if r.Error != "" {
				err = errors.New(printable.Line(r.Error))
			}
		case w.gone:
			err = errWorkerGone
		case o.Kind == orderAim && !w.inLoop:
			err = errLeftLoop
		}
		return answered || err != nil
	})
	if !answered {
		err = errors.New("it did not answer in time")
	}
	if err != nil {
		err = fmt.Errorf("rank %d: %w", w.rank, err)
	}
	return r, err
}

// obeyAll gives all workers an order at once, and sums up their replies.
func obeyAll(ctx context.Context, workers []*worker, o order) (sum vote, first error) {
	replies, errs := make([]reply, len(workers)), make([]error, len(workers))
	var all sync.WaitGroup
	for i, w := range workers {
		all.Go(func() { replies[i], errs[i] = w.obey(ctx, o) })
	}
	all.Wait()
	for i, r := range replies {
		v := vote{Step: r.Step, LowestStep: r.Step, Seconds: r.Seconds, Veto: errs[i] != nil}
		if i > 0 {
			v = v.with(sum)
		}
		if sum = v; first == nil {
			first = errs[i]
		}
	}
	return sum, first
}
