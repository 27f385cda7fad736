package rendezvous

import (
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

const (
	// Each write wakes every member. So a wait is written down only once it has lasted for
	// minWaitToWrite, and then at most every waitWriteInterval.
	minWaitToWrite    = 500 * time.Millisecond
	waitWriteInterval = time.Second
	// Both are for up to smallRun members, and grow with a larger one.
	smallRun = 20
)

// wait is what a run is waiting for. The zero value is nothing.
type wait struct {
	text  string
	codes []run.Code
}

func waitOn(code run.Code, text string) wait { return wait{text, []run.Code{code}} }

// noteWait puts a wait into the record once it has lasted.
func (c *coordinator) noteWait(w wait) {
	t := c.timers
	if w.text == c.stored.Waiting && c.short(w) == c.stored.Short {
		t.waitChangedSince = time.Time{}
		return
	}
	if t.waitChangedSince.IsZero() {
		t.waitChangedSince = c.now
	}
	scale := max(len(c.peers)/smallRun, 1)
	lasted, spaced := time.Duration(scale)*minWaitToWrite, time.Duration(scale)*waitWriteInterval
	if c.dueOrWake(t.waitChangedSince.Add(lasted)) && c.dueOrWake(t.waitWrittenAt.Add(spaced)) {
		c.setWait(w)
	}
}

func (c *coordinator) setWait(w wait) {
	c.next.Waiting, c.next.WaitCodes, c.next.Short = w.text, w.codes, c.short(w)
}

func (c *coordinator) short(w wait) bool {
	return c.next.Phase == run.Forming && slices.Contains(w.codes, run.CodeTooFewMembers)
}
