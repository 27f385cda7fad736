package main

import (
	"bufio"
	"fmt"
	"os"
	"time"
)

// A world is one set of workers that has completed an all-reduce.
type world struct {
	size int
	// pids is by rank.
	pids map[int]int
	// formed is when the last of its workers finished its first all-reduce.
	formed   time.Time
	lastStep time.Time
	// began is the latest first line among its workers, if they log that. imports is that worker's time in them.
	began   time.Time
	imports time.Duration
	// resumed and reached count the steps done before its first and after its last, if the workers log that.
	resumed, reached int
	// stepEnds holds the times of rank 0's latest steps.
	stepEnds []time.Time
}

// ordinaryStep is the median of the latest steps, or 0 for a world that took only one.
func (w *world) ordinaryStep() time.Duration {
	var gaps samples
	for i, end := range w.stepEnds[1:] {
		gaps = append(gaps, float64(end.Sub(w.stepEnds[i])))
	}
	if len(gaps) == 0 {
		return 0
	}
	return time.Duration(gaps.median())
}

// stepLog follows the file to which the workers append a line for each all-reduce.
type stepLog struct {
	file    *os.File
	reader  *bufio.Reader
	partial string
	byName  map[int]*world
	// whole holds the worlds that all their workers have reported from, oldest first.
	whole []*world
	// ownPid, if set, translates the pids of another namespace.
	ownPid func(int) int
}

func createStepLog(path string) (*stepLog, error) {
	file, err := os.Create(path)
	return &stepLog{file: file, reader: bufio.NewReader(file), byName: map[int]*world{}}, err
}

// latest reads what is new, and returns the newest whole world, or nil.
func (l *stepLog) latest() *world {
	for {
		text, err := l.reader.ReadString('\n')
		if l.partial += text; err != nil {
			break
		}
		l.record(l.partial)
		l.partial = ""
	}
	if len(l.whole) == 0 {
		return nil
	}
	return l.whole[len(l.whole)-1]
}

func (l *stepLog) record(line string) {
	var name, size, rank, pid, step int
	var nanoseconds, began, imports int64
	if fields, _ := fmt.Sscan(line, &name, &size, &rank, &pid, &nanoseconds, &step, &began, &imports); fields < 5 {
		return
	}
	w, at := l.byName[name], time.Unix(0, nanoseconds)
	if w == nil {
		w = &world{size: size, pids: map[int]int{}, resumed: step - 1}
		l.byName[name] = w
	}
	w.lastStep, w.reached = at, max(w.reached, step)
	if rank == 0 {
		w.stepEnds = append(w.stepEnds[max(len(w.stepEnds)-ordinarySteps, 0):], at)
	}
	if _, known := w.pids[rank]; !known {
		if w.pids[rank] = pid; l.ownPid != nil {
			w.pids[rank] = l.ownPid(pid)
		}
		if first := time.Unix(0, began); began > 0 && first.After(w.began) {
			w.began, w.imports = first, time.Duration(imports)
		}
		if len(w.pids) == w.size {
			w.formed = at
			l.whole = append(l.whole, w)
		}
	}
}

// firstAfter returns the first world of a size that formed after a time, or nil.
func (l *stepLog) firstAfter(since time.Time, size int) *world {
	l.latest()
	for _, w := range l.whole {
		if w.size == size && w.formed.After(since) {
			return w
		}
	}
	return nil
}
