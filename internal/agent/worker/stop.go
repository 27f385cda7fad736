package worker

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// stopOrder merges all the orders to stop that one group is given. Its contexts end in the
// order given, overdue, aborted: ending one also ends those before it.
type stopOrder struct {
	// given ends with the first order, overdue with the grace, and aborted when nothing may be waited for.
	given, overdue, aborted context.Context
	begin, expire, abort    context.CancelFunc

	mu       sync.Mutex
	merged   run.Stop
	at       time.Time
	deadline time.Time
	timer    *time.Timer
}

func newStopOrder() *stopOrder {
	o := &stopOrder{}
	o.aborted, o.abort = context.WithCancel(context.Background())
	o.overdue, o.expire = context.WithCancel(o.aborted)
	o.given, o.begin = context.WithCancel(o.overdue)
	return o
}

func (o *stopOrder) give(s run.Stop) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	o.merged.Failed = o.merged.Failed || s.Failed
	o.merged.Hung = o.merged.Hung || s.Hung
	o.merged.Leaving = o.merged.Leaving || s.Leaving
	switch deadline := now.Add(s.Grace); {
	case o.timer == nil:
		o.at, o.deadline, o.timer = now, deadline, time.AfterFunc(s.Grace, o.expire)
		o.merged.Limit = s.Limit
	case deadline.Before(o.deadline):
		o.deadline, o.merged.Limit = deadline, s.Limit
		o.timer.Reset(s.Grace)
	}
	if s.Grace <= 0 {
		o.expire()
	}
	o.begin()
}

// overdueEvent tells of workers that were killed when their time to checkpoint was over.
func overdueEvent(ranks []int, limit run.GraceLimit, stopGrace time.Duration) string {
	who := fmt.Sprintf("Rank %d was", slices.Min(ranks))
	if len(ranks) > 1 {
		who = fmt.Sprintf("Rank %d and %d more were", slices.Min(ranks), len(ranks)-1)
	}
	setting, advice := fmt.Sprintf("stop_grace = %s", stopGrace), "stop_grace, and kill_timeout above it"
	if limit == run.KillTimeoutLimit {
		setting, advice = "kill_timeout", "kill_timeout, and the client's max_kill_timeout"
	}
	return fmt.Sprintf("%s killed when %s ran out, so a checkpoint may be torn. Raise %s", who, setting, advice)
}

// read returns the orders so far, and when the first came.
func (o *stopOrder) read() (run.Stop, time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.merged, o.at
}
