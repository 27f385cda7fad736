package state

import (
	"context"
	"fmt"
	"slices"
	"time"

	"nomad-driver-elastic/internal/agent/state/copies"
	"nomad-driver-elastic/internal/core/run"
)

const (
	// maxNotes bounds the events that a generation's workers can cause.
	maxNotes = 3
	// settleTimeout bounds the wait for the digests of what dead workers wrote.
	settleTimeout = 10 * time.Minute
)

// Generation is the state of a member's workers, from their start to their end.
type Generation struct {
	*Keeper
	assignment          run.Generation
	nodeRank, firstRank int
	// warming reports whether the next workers have yet to take their share of the memory.
	warming func() bool

	ctx           context.Context
	cancel        context.CancelFunc
	stopSnapshots func()

	plan    *plan
	finding *finding
	// onDisk holds, by digest, the files in state.dir that were verified.
	onDisk map[string]copies.Folder

	workers map[int]*worker
	// attached is true once a worker has made a State, and begun once one has entered the loop at firstStep.
	attached, begun bool
	firstStep       int64
	// steps is the most that a worker is known to have done, and savedStep the latest that the member has a piece of.
	steps, savedStep int64
	// writing counts the offers that are not yet kept or dropped.
	writing int
	// shards holds the files of shardsStep, by rank, until they make a piece.
	shards     map[int]copies.Rank
	shardsStep int64
	// doubtful copies are from an accelerator, where the step after an aborted collective runs on garbage.
	// One counts only when every rank has lived to save it.
	doubtful []run.CopyID
	// stopping is true after any order to stop, and broken after one for a failure.
	stopping, broken bool
	notes            []string
}

// Begin starts to fetch a generation's state. End must follow.
func (k *Keeper) Begin(assignment run.Generation, nodeRank int, warming func() bool) *Generation {
	g := &Generation{
		Keeper: k, assignment: assignment, nodeRank: nodeRank, firstRank: assignment.FirstRank(nodeRank), warming: warming,
		onDisk: map[string]copies.Folder{}, workers: map[int]*worker{}, stopSnapshots: func() {},
	}
	g.ctx, g.cancel = context.WithCancel(k.ctx)
	k.change(func() {
		k.enterRun()
		k.generation, k.refused, k.origin = g, nil, nil
	})
	if assignment.State != nil {
		ctx, cancel := context.WithCancel(g.ctx)
		ended := make(chan struct{})
		g.stopSnapshots = func() {
			cancel()
			<-ended
		}
		go func() {
			defer close(ended)
			g.takeSnapshots(ctx)
		}()
	}
	go g.makePlan()
	return g
}

// End is for when the workers are gone. Holdings is final after it.
func (g *Generation) End(failed bool) {
	g.cancel()
	g.stopSnapshots()
	ctx, cancel := context.WithTimeout(g.Keeper.ctx, settleTimeout)
	defer cancel()
	unused := false
	g.await(ctx, func() bool {
		if g.reached, unused = g.steps, !g.attached && !g.broken && !failed; !g.begun && g.assignment.State != nil {
			g.reached = g.assignment.State.Reached
		}
		return g.writing == 0 && len(g.living(false)) == 0
	})
	g.change(func() { g.memory.Drop(g.doubtful...) })
	if unused {
		g.sayOnce("unused", fmt.Sprintf("Generation %d leaves no training state: no worker had made a nomad_elastic.State, "+
			"or begun the loop of a known trainer", g.assignment.Number))
	}
}

// confirm notes that all ranks have saved a step.
func (g *Generation) confirm(step int64) run.CopyID {
	id := run.CopyID{Generation: g.assignment.Number, Step: step}
	g.change(func() { g.doubtful = slices.DeleteFunc(g.doubtful, func(other run.CopyID) bool { return other == id }) })
	return id
}

// living returns the workers that have a State, or only those in the loop. It needs g.mu.
func (g *Generation) living(inLoop bool) (workers []*worker) {
	for rank := range g.Workers {
		if w := g.workers[g.firstRank+rank]; w != nil && !w.gone && (w.inLoop || !inLoop) {
			workers = append(workers, w)
		}
	}
	return workers
}

// note makes an event of what a worker says, which its peers usually say too.
func (g *Generation) note(text string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.notes) < maxNotes && !slices.Contains(g.notes, text) {
		g.notes = append(g.notes, text)
		g.Notify(text)
	}
}
