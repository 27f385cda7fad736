package worker

import (
	"context"
	"sync"
	"time"

	"nomad-driver-elastic/internal/agent/state"
)

// keptState is a group's training state. A nil one is that of a task which keeps none.
type keptState struct {
	group      *workerGroup
	generation *state.Generation
	collect    func() bool
}

func (g *workerGroup) keepState() *keptState {
	p := g.pool
	if p.config.State == nil {
		return nil
	}
	if err := p.config.State.Install(); err != nil {
		p.events.post(err.Error())
	}
	kept := &keptState{group: g, generation: p.config.State.Begin(g.generation, g.nodeRank, func() bool { return p.State().Warming })}
	kept.collect = sync.OnceValue(func() bool {
		order, _ := g.stop.read()
		order.Grace = g.stop.timeLeft()
		return kept.generation.Stop(order, g.stop.overdue, g.stop.aborted)
	})
	// Workers that have yet to start, or have ended, must not keep the other members waiting.
	context.AfterFunc(g.stop.given, func() { kept.collect() })
	return kept
}

// handOver waits for the state, after an order to stop. It reports whether the workers need no grace.
func (k *keptState) handOver() bool { return k != nil && k.collect() }

// end is for when the workers' processes are gone.
func (k *keptState) end() {
	if k == nil {
		return
	}
	if k.group.stop.given.Err() != nil {
		k.collect()
	}
	failure := k.group.pool.State().Failure
	k.generation.End(failure != nil)
	if failure != nil && failure.OutOfMem {
		k.group.pool.config.State.OutOfMemory()
	}
}

func (o *stopOrder) timeLeft() time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	return time.Until(o.deadline)
}
