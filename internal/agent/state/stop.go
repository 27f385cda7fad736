package state

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// pingTimeout is how long a worker's thread may take to show that it can run.
const pingTimeout = time.Second

// Stop collects the workers' newest step. It reports whether they have nothing left to save, and can be killed.
// grace ends when the time for a planned stop is over, and aborted when nothing may be waited for.
func (g *Generation) Stop(stop run.Stop, grace, aborted context.Context) (handedOver bool) {
	began := time.Now()
	g.change(func() { g.stopping, g.broken = true, stop.Failed })
	g.stopSnapshots()
	defer func() {
		slog.Info("The workers were asked for their state", "given", handedOver, "took", time.Since(began))
	}()
	switch {
	case g.assignment.State == nil:
		return false
	case stop.Failed:
		ctx, cancel := context.WithTimeout(aborted, g.StopGrace)
		defer cancel()
		return g.rescue(ctx)
	case grace.Err() != nil:
		// The run went on without this member.
		return false
	}
	workers, staying, err := g.stopAtOneStep(grace, stop)
	switch {
	case err != nil:
		slog.Info("The ranks did not stop at one step", "why", err)
		return g.rescue(grace)
	case !staying && g.disk == nil:
		// The memory goes with the members, so the script's own checkpoint is all that will be left.
		openGates(workers)
		return false
	}
	return true
}

// stopAtOneStep lets all ranks finish one step and save it. It reports whether any member stays in the run.
func (g *Generation) stopAtOneStep(grace context.Context, stop run.Stop) (workers []*worker, staying bool, err error) {
	ctx, cancel := context.WithCancel(grace)
	defer cancel()
	go func() {
		defer cancel()
		g.await(ctx, func() bool { return g.record.Incident != nil && len(g.record.Incident.Lost) > 0 })
	}()
	workers, aim, err := g.agreeOnStep(ctx, "stop", !stop.Leaving)
	if err != nil {
		return nil, false, err
	}
	stepping, giveUp := context.WithCancel(ctx)
	defer giveUp()
	go func() {
		// Only a veto, or the loss of node rank 0, can end this before the member's own vote.
		_, _ = g.agree(stepping, "stopped", nil)
		giveUp()
	}()
	if g.rescuable(workers) {
		// A step that is too long, or has an evaluation in it, must leave the time for a rescue.
		defer time.AfterFunc(stop.Grace/2, giveUp).Stop()
	}
	saved, err := g.saveAt(stepping, workers, order{Kind: orderAim, Step: aim.Step, Hold: true})
	// No worker may end while another still needs it for a collective.
	saved, votingErr := g.agree(ctx, "stopped", &saved)
	if err = errors.Join(err, votingErr); err == nil && saved.Step == saved.LowestStep {
		id := g.confirm(saved.Step)
		g.change(func() { g.whole = id })
	}
	return workers, aim.Staying, err
}

func (g *Generation) rescuable(workers []*worker) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !slices.ContainsFunc(workers, func(w *worker) bool { return w.described != nil && !w.described.Rescuable })
}

// rescue takes the newest whole step from workers that may be blocked in a collective.
func (g *Generation) rescue(ctx context.Context) bool {
	g.mu.Lock()
	workers := slices.DeleteFunc(g.living(false), func(w *worker) bool { return w.orders == nil })
	g.mu.Unlock()
	if !g.rescuable(workers) {
		openGates(workers)
		return false
	}
	errs := make(chan error, len(workers))
	for _, w := range workers {
		go func() {
			briefly, cancel := context.WithTimeout(ctx, pingTimeout)
			defer cancel()
			_, err := w.obey(briefly, order{Kind: orderPing})
			if err == nil {
				_, err = w.obey(ctx, order{Kind: orderRescue})
			}
			errs <- err
		}()
	}
	var failure error
	rescued := false
	for range workers {
		if err := <-errs; err == nil {
			rescued = true
		} else if !errors.Is(err, errWorkerGone) {
			failure = err
		}
	}
	if failure == nil {
		return len(workers) > 0
	}
	g.mu.Lock()
	inLoop := len(g.living(true)) > 0
	g.mu.Unlock()
	if inLoop && !rescued {
		g.note("The newest training state could not be rescued from " + failure.Error())
	}
	openGates(workers)
	return false
}

// confirmLastStep is for the state that the workers saved as their loop ran to its end.
func (g *Generation) confirmLastStep(step int64) {
	ctx, cancel := context.WithTimeout(g.ctx, 2*askTimeout)
	defer cancel()
	needed := false
	if !g.await(ctx, func() bool {
		needed = slices.Contains(g.doubtful, run.CopyID{Generation: g.assignment.Number, Step: step})
		return !needed || g.writing == 0 && len(g.living(true)) == 0
	}) || !needed {
		return
	}
	if _, err := g.agree(ctx, fmt.Sprint("last-", step), &vote{}); err == nil {
		g.confirm(step)
	}
}
