// Package output carries what workers print to their log files and to Nomad, in bounded memory,
// without letting a slow or broken destination hold anything up.
package output

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"time"

	"nomad-driver-elastic/internal/base/wake"
)

const (
	spoolBytes = 1 << 20
	// stuckAfter is how long one write may take before the destination counts as stuck. Until then
	// a full spool makes its worker wait, so a burst into a healthy destination loses nothing.
	stuckAfter = 250 * time.Millisecond
	// Losses are reported soon after the first, and seldom after that: Nomad keeps ten task events.
	firstReportAfter = time.Second
	nextReportAfter  = 10 * time.Minute
)

// Spool queues whole lines for one destination, and drops them when the destination fails or is stuck.
type Spool struct {
	name   string
	to     io.Writer
	report func(string)
	queued wake.Signal
	done   chan struct{}

	mu         sync.Mutex
	queue      []byte
	room       chan struct{} // closed when the queue is taken
	writeBegan time.Time     // zero between writes
	overflow   int           // lines dropped since the queue was last taken
	closed     bool
	unreported int
	reason     string
	reporter   *time.Timer
	lastReport time.Time
}

// NewSpool starts writing to a destination, and tells report of losses under the given name.
func NewSpool(name string, to io.Writer, report func(string)) *Spool {
	s := &Spool{name: name, to: to, report: report,
		queued: wake.New(), done: make(chan struct{}), room: make(chan struct{})}
	go s.drain()
	return s
}

// Put queues lines or drops them. It waits for a quarter of a second at most.
func (s *Spool) Put(lines []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) >= spoolBytes && s.overflow == 0 {
		s.awaitRoom()
	}
	if len(s.queue) >= spoolBytes {
		count := countLines(lines)
		s.overflow += count
		s.countLoss(count, "it does not take them fast enough")
		return
	}
	s.enqueue(lines)
}

// PutAlways queues a short line even when the spool is full.
func (s *Spool) PutAlways(line []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enqueue(line)
}

func (s *Spool) enqueue(lines []byte) {
	s.queue = append(s.queue, lines...)
	s.queued.Raise()
}

func (s *Spool) awaitRoom() {
	wait := stuckAfter
	if !s.writeBegan.IsZero() {
		wait -= time.Since(s.writeBegan)
	}
	timeout := time.After(wait)
	for len(s.queue) >= spoolBytes {
		room := s.room
		s.mu.Unlock()
		select {
		case <-room:
			s.mu.Lock()
		case <-timeout:
			s.mu.Lock()
			return
		}
	}
}

func (s *Spool) drain() {
	defer close(s.done)
	var batch []byte
	gap := 0 // lines lost that the destination has not been told of
	for range s.queued {
		s.mu.Lock()
		batch, s.queue = s.queue, batch[:0]
		overflow, closed := s.overflow, s.closed
		s.overflow, s.writeBegan = 0, time.Now()
		close(s.room)
		s.room = make(chan struct{})
		s.mu.Unlock()

		gap = s.markGap(gap)
		var written int
		var err error
		if len(batch) > 0 {
			written, err = s.to.Write(batch)
		}
		failed := countLines(batch[written:])
		gap = s.markGap(gap + failed + overflow)

		s.mu.Lock()
		s.writeBegan = time.Time{}
		if err != nil {
			s.countLoss(failed, err.Error())
		}
		s.mu.Unlock()
		if closed {
			return
		}
	}
}

// markGap says in the output itself where lines are missing, and returns how many are still to be told.
func (s *Spool) markGap(lines int) int {
	if lines > 0 {
		if _, err := fmt.Fprintf(s.to, "[elastic] %d lines were dropped here\n", lines); err != nil {
			return lines
		}
	}
	return 0
}

func (s *Spool) countLoss(lines int, reason string) {
	s.unreported += lines
	s.reason = reason
	if s.reporter == nil {
		s.reporter = time.AfterFunc(max(firstReportAfter, time.Until(s.lastReport.Add(nextReportAfter))), s.reportLosses)
	}
}

func (s *Spool) reportLosses() {
	s.mu.Lock()
	lines, reason := s.unreported, s.reason
	if s.reporter != nil {
		s.reporter.Stop()
	}
	s.unreported, s.reporter, s.lastReport = 0, nil, time.Now()
	s.mu.Unlock()
	if lines > 0 {
		s.report(fmt.Sprintf("Dropped %d lines of output for %s: %s", lines, s.name, reason))
	}
}

// Close writes what is queued, gives up at the deadline, and reports what was lost.
// It returns true if the destination is no longer in use.
func (s *Spool) Close(deadline time.Time) (idle bool) {
	s.mu.Lock()
	s.closed = true
	s.queued.Raise()
	s.mu.Unlock()
	select {
	case <-s.done:
		idle = true
	case <-time.After(time.Until(deadline)):
		s.mu.Lock()
		s.countLoss(countLines(s.queue), "it did not take them before the task ended")
		s.queue = nil
		s.mu.Unlock()
	}
	s.reportLosses()
	return idle
}

func countLines(text []byte) int { return bytes.Count(text, []byte{'\n'}) }
