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

// A workerGroup is a member's workers in one generation.
type workerGroup struct {
	pool       *Pool
	generation run.Generation
	nodeRank   int
	started    time.Time
	stop       *stopOrder
	done       chan struct{}
	storeWait  sync.Once
	kept       *keptState

	mu sync.Mutex
	// workers are those whose process was started.
	workers []*worker
}

func newWorkerGroup(p *Pool, generation run.Generation, nodeRank int) *workerGroup {
	return &workerGroup{
		pool: p, generation: generation, nodeRank: nodeRank,
		started: time.Now(), stop: newStopOrder(), done: make(chan struct{}),
	}
}

func (g *workerGroup) run() {
	p := g.pool
	// Generation numbers recur when a job runs again in the same allocation.
	dir := filepath.Join(p.config.ScratchDir, fmt.Sprintf("generation-%d-%.6s", g.generation.Number, rand.Text()))
	g.kept = g.keepState()
	succeeded := g.work(dir)
	overdue := g.reportOverdue()
	broken := g.sweep()
	g.kept.end()
	g.stop.abort()
	for _, w := range g.workers {
		w.relay.Close()
	}
	reserved, err := p.reservePorts()
	if broken == nil {
		broken = err
	}
	p.update(g, func(state *run.Workers) {
		*state = run.Workers{
			// At a shutdown the workers get a signal of their own, on which many save and exit 0.
			Succeeded: succeeded && p.interrupted == "",
			Failure:   state.Failure, Overdue: overdue, Ports: reserved, Broken: state.Broken,
		}
		if broken != nil {
			state.Broken = broken.Error()
		}
	})
	close(g.done)
	p.removeSharedDir(dir)
}

// work returns when every worker has ended, and says whether all of them succeeded.
func (g *workerGroup) work(dir string) bool {
	p := g.pool
	launches, err := framework.Workers(p.config.Task, g.generation, g.nodeRank, dir)
	if err != nil {
		g.blame(&run.Failure{
			Rank: g.generation.FirstRank(g.nodeRank), NotStarted: true, Summary: cause.Summary(err.Error()), At: g.started,
		})
		return false
	}
	// Few scripts need these files, so a full disk is no reason to keep the job from training.
	if err := p.makeSharedDir(dir, launches[0].Files); err != nil {
		p.events.post(fmt.Sprintf("Generation %d starts without its world file: %v", g.generation.Number, err))
	}
	p.ports.HandOver()

	succeeded := make([]bool, len(launches))
	var starting, working sync.WaitGroup
	for localRank, launch := range launches {
		w := &worker{group: g, localRank: localRank, launch: launch}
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
	p.changed.Raise()
	if p.config.Task.Config.HangTimeout > 0 {
		go g.watchForHangs()
	}
	working.Wait()
	return !slices.Contains(succeeded, false)
}

// reportOverdue tells of the workers that ran out of time to checkpoint. It returns for how many
// stop_grace was too short.
func (g *workerGroup) reportOverdue() int {
	var ranks []int
	for _, w := range g.workers {
		if w.overdue {
			ranks = append(ranks, w.launch.Rank)
		}
	}
	order, _ := g.stop.read()
	stopGrace := g.pool.config.Task.Config.Policy.StopGrace
	if len(ranks) == 0 || order.Limit == "" || stopGrace == 0 {
		return 0
	}
	g.pool.events.post(overdueEvent(ranks, order.Limit, stopGrace))
	if order.Limit != run.StopGraceLimit {
		return 0
	}
	return len(ranks)
}

func (g *workerGroup) sweep() error {
	ctx, cancel := context.WithTimeout(context.Background(), sweepTimeout)
	defer cancel()
	if err := g.pool.config.Sandbox.Sweep(ctx); err != nil {
		return fmt.Errorf("the workers of generation %d cannot be ended: %w", g.generation.Number, err)
	}
	return nil
}

func (g *workerGroup) add(w *worker) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.workers = append(g.workers, w)
}

func (g *workerGroup) living() []*worker {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.workers), (*worker).exited)
}

// blame keeps a failure if it is the likeliest first cause so far.
func (g *workerGroup) blame(f *run.Failure) {
	f.Generation = g.generation.Number
	g.pool.update(g, func(state *run.Workers) {
		if state.Failure == nil || isLikelierCause(f, state.Failure) {
			state.Failure = f
		}
	})
}

func isLikelierCause(a, b *run.Failure) bool {
	switch {
	case a.Symptom != b.Symptom:
		return b.Symptom
	case !a.At.Equal(b.At):
		return a.At.Before(b.At)
	}
	return a.Rank < b.Rank
}
