package worker

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"nomad-driver-elastic/internal/agent/worker/cause"
	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/run"
)

// sweepTimeout is how long killed processes may take to go. One that is stuck in a device driver never does.
const sweepTimeout = time.Minute

// A crew is a member's workers in one generation.
type crew struct {
	pool       *Pool
	generation run.Generation
	nodeRank   int
	started    time.Time
	stop       *stopOrder
	done       chan struct{}
	headStart  sync.Once

	mu sync.Mutex
	// workers are those whose process was started.
	workers []*worker
}

func newCrew(p *Pool, g run.Generation, nodeRank int) *crew {
	return &crew{pool: p, generation: g, nodeRank: nodeRank, started: time.Now(), stop: newStopOrder(), done: make(chan struct{})}
}

func (c *crew) run() {
	p := c.pool
	// Generation numbers recur when a job runs again in the same allocation.
	dir := filepath.Join(p.config.ScratchDir, fmt.Sprintf("generation-%d-%.6s", c.generation.Number, rand.Text()))
	succeeded := c.work(dir)
	broken := c.sweep()
	c.stop.abort()
	for _, w := range c.workers {
		w.relay.Close()
	}
	reserved, err := p.reservePorts()
	if broken == nil {
		broken = err
	}
	p.update(c, func(state *run.Workers) {
		*state = run.Workers{Succeeded: succeeded, Failure: state.Failure, Ports: reserved, Broken: state.Broken}
		if broken != nil {
			state.Broken = broken.Error()
		}
	})
	close(c.done)
	p.removeSharedDir(dir)
}

// work returns when every worker has ended, and says whether all of them succeeded.
func (c *crew) work(dir string) bool {
	p := c.pool
	launches, err := framework.Workers(p.config.Task, c.generation, c.nodeRank, dir)
	if err != nil {
		c.blame(&run.Failure{Rank: c.generation.FirstRank(c.nodeRank), NotStarted: true, Summary: cause.Summary(err.Error()), At: c.started})
		return false
	}
	// Few scripts need these files, so a full disk is no reason to keep the job from training.
	if err := p.makeSharedDir(dir, launches[0].Files); err != nil {
		p.events.post(fmt.Sprintf("Generation %d starts without its world file: %v", c.generation.Number, err))
	}
	p.ports.HandOver()

	succeeded := make([]bool, len(launches))
	var starting, working sync.WaitGroup
	for localRank, launch := range launches {
		w := &worker{crew: c, localRank: localRank, launch: launch}
		starting.Add(1)
		working.Go(func() {
			running := w.start()
			starting.Done()
			succeeded[localRank] = running && w.supervise()
		})
	}
	starting.Wait()
	p.mu.Lock()
	p.launching = false
	p.mu.Unlock()
	p.announce()
	if p.config.Task.Config.HangTimeout > 0 {
		go c.watchForHangs()
	}
	working.Wait()
	return !slices.Contains(succeeded, false)
}

func (c *crew) sweep() error {
	ctx, cancel := context.WithTimeout(context.Background(), sweepTimeout)
	defer cancel()
	if err := c.pool.config.Sandbox.Sweep(ctx); err != nil {
		return fmt.Errorf("the workers of generation %d cannot be ended: %w", c.generation.Number, err)
	}
	return nil
}

func (c *crew) enlist(w *worker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.workers = append(c.workers, w)
}

func (c *crew) living() []*worker {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.workers), (*worker).exited)
}

// blame keeps a failure if it is the likeliest first cause so far.
func (c *crew) blame(f *run.Failure) {
	f.Generation = c.generation.Number
	c.pool.update(c, func(state *run.Workers) {
		if state.Failure == nil || likelier(f, state.Failure) {
			state.Failure = f
		}
	})
}

func likelier(a, b *run.Failure) bool {
	switch {
	case a.Symptom != b.Symptom:
		return b.Symptom
	case !a.At.Equal(b.At):
		return a.At.Before(b.At)
	}
	return a.Rank < b.Rank
}
