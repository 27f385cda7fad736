package sim

import (
	"fmt"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// StateKind is how a job's training state is spread over its members.
type StateKind int

// The kinds.
const (
	NoState StateKind = iota
	Replicated
	Sharded
)

const (
	stepTime      = time.Second
	snapshotSteps = 3
)

// keeper is a model of state.Keeper.
type keeper struct {
	whole                  run.CopyID
	persisting, inheriting bool
}

// savedPiece is the truth about a digest.
type savedPiece struct {
	by *generation
	run.Piece
}

// progressOf is how far a generation has got.
type progressOf struct {
	// resumed counts the pools that have their state, which is that after firstStep steps.
	resumed         int
	firstStep, step int64
	// stoppedWhole is set if it was told to stop for a planned change while all its workers were at work.
	stoppedWhole bool
}

func (a *agent) hold(edit func(*run.Holdings)) {
	held := &a.workerState.State
	held.Pieces = slices.Clone(held.Pieces)
	edit(held)
	slices.SortStableFunc(held.Pieces, func(x, y run.Piece) int { return y.Compare(x.CopyID) })
	held.Pieces = slices.Compact(held.Pieces)
	held.Unsaved = a.w.StateDir && len(held.Pieces) > 0 && slices.ContainsFunc(held.Pieces, func(piece run.Piece) bool {
		return piece.CopyID == held.Pieces[0].CopyID && !a.w.truth.inDir[piece.Digest]
	})
	a.after(0, a.changed)
}

// take adds a piece, and keeps one other copy to fall back on.
func (a *agent) take(runID string, piece run.Piece) {
	a.hold(func(held *run.Holdings) {
		if held.Run != runID {
			*held = run.Holdings{Run: runID}
		}
		held.Pieces = append(slices.DeleteFunc(held.Pieces, func(other run.Piece) bool {
			return other.CopyID != piece.CopyID && other.CopyID != a.keeper.whole
		}), piece)
	})
}

func (a *agent) holds(digest string) bool {
	return slices.ContainsFunc(a.workerState.State.Pieces, func(piece run.Piece) bool { return piece.Digest == digest })
}

// canFetch also reports whether any living member has a piece.
func (a *agent) canFetch(digest string) (now, ever bool) {
	for _, other := range a.w.live() {
		if other.holds(digest) {
			now, ever = now || other == a || !other.frozen && other.has(NoPeers) == a.has(NoPeers), true
		}
	}
	return now, ever
}

func (a *agent) KeepState(keep run.Keep) {
	if keep.Persist && !a.keeper.persisting {
		a.keeper.persisting = true
		pieces := a.workerState.State.Pieces
		a.after(a.w.between(200*ms, 5*time.Second), func() {
			for _, piece := range pieces {
				a.w.truth.inDir[piece.Digest] = true
			}
			a.keeper.persisting = false
			a.hold(func(*run.Holdings) {})
		})
	}
	for _, bequest := range keep.Inherit {
		digest := bequest.Piece.Digest
		if a.keeper.inheriting || a.holds(digest) || slices.Contains(a.workerState.State.Refused, digest) {
			continue
		}
		a.keeper.inheriting = true
		runID := a.loop.Run().ID
		a.after(a.w.between(50*ms, time.Second), func() {
			a.keeper.inheriting = false
			if fetched, _ := a.canFetch(digest); fetched {
				a.w.logStory("%s inherits piece %d of step %d", a.self.ID, bequest.Piece.Index, bequest.Piece.Step)
				a.take(runID, bequest.Piece)
			} else {
				a.hold(func(held *run.Holdings) { held.Refused = append(slices.Clip(held.Refused), digest) })
			}
		})
	}
}

// stepsInDir returns the step of each whole copy in state.dir.
func (w *World) stepsInDir() (steps []int64) {
	for _, saved := range w.truth.saved {
		found := 0
		for found < saved.Of && slices.ContainsFunc(w.truth.saved, func(other savedPiece) bool {
			return w.truth.inDir[other.Digest] && other.by == saved.by && other.Step == saved.Step && other.Index == found
		}) {
			found++
		}
		if found == saved.Of {
			steps = append(steps, saved.Step)
		}
	}
	return steps
}

// firstStepOf is the step that a generation will resume from, and whether that is in memory.
func (w *World) firstStepOf(resume *run.Resume) (step int64, inMemory bool) {
	if inMemory = resume.Copy != nil; inMemory {
		step = resume.Copy.Step
	}
	if resume.LookInDir && w.StateDir {
		if better := slices.DeleteFunc(w.stepsInDir(), func(step int64) bool { return !resume.Prefers(step) }); len(better) > 0 {
			return slices.Max(better), false
		}
	}
	return step, inMemory
}

// resume gets a pool its state. Training begins when all have it.
func (p *pool) resume() {
	a, g, resume := p.agent, p.generation, p.generation.assignment.State
	step, inMemory := p.w.firstStepOf(resume)
	a.hold(func(held *run.Holdings) {
		if held.Run != g.run {
			*held = run.Holdings{Run: g.run}
		}
		held.Reached, held.Refused = resume.Reached, nil
	})
	var try func()
	try = func() {
		if !p.healthy() {
			return
		}
		for i := 0; inMemory && i < len(resume.Copy.Pieces); i++ {
			switch now, ever := a.canFetch(resume.Copy.Pieces[i].Digest); {
			case !ever:
				p.crash(1)
				return
			case !now:
				p.after(time.Second, try)
				return
			}
		}
		if inMemory {
			a.keeper.whole = resume.Copy.CopyID
			if p.w.State == Replicated {
				a.take(g.run, run.Piece{CopyID: resume.Copy.CopyID, Of: 1, Digest: resume.Copy.Pieces[0].Digest})
			}
		}
		p.resumed, g.firstStep, g.step = true, step, step
		if g.resumed++; g.resumed == len(g.assignment.Seats) {
			p.w.logStory("generation %d resumes at step %d", g.assignment.Number, step)
			p.w.after(stepTime, g.makeStep)
		}
	}
	p.after(p.w.between(10*ms, 500*ms), try)
}

func (g *generation) makeStep() {
	w := g.pools[0].w
	if g.broken || g.ending || g.stoppedWhole {
		return
	}
	w.after(stepTime, g.makeStep)
	if !g.training() {
		return
	}
	if g.step++; w.State != Sharded || g.step%snapshotSteps != 0 ||
		slices.ContainsFunc(g.pools, func(p *pool) bool { return p.agent.frozen }) {
		return
	}
	for _, p := range g.pools {
		for _, nodeRank := range []int{p.nodeRank, g.assignment.Ward(p.nodeRank)} {
			p.agent.take(g.run, g.piece(nodeRank, g.step))
		}
		p.agent.keeper.whole = run.CopyID{Generation: g.assignment.Number, Step: g.step}
	}
}

// piece notes what a member saves. The replicas of a step differ, as real ones do in small things.
func (g *generation) piece(nodeRank int, step int64) run.Piece {
	w := g.pools[0].w
	piece := run.Piece{CopyID: run.CopyID{Generation: g.assignment.Number, Step: step}, Of: 1}
	piece.Digest = fmt.Sprintf("%s/%d/%d/%d", g.run, g.formed, step, nodeRank)
	if w.State == Sharded {
		piece.Index, piece.Of = nodeRank, len(g.assignment.Seats)
	}
	// This keeps the list short in a long generation.
	w.truth.saved = slices.DeleteFunc(w.truth.saved, func(old savedPiece) bool {
		held := func(p *pool) bool { return p.agent.holds(old.Digest) }
		return old.Digest == piece.Digest || old.by == g && old.Step < step-2*snapshotSteps && !slices.ContainsFunc(g.pools, held)
	})
	w.truth.saved = append(w.truth.saved, savedPiece{g, piece})
	return piece
}

// handOver is what a pool leaves its agent as it ends.
func (p *pool) handOver() {
	g := p.generation
	if !p.resumed {
		return
	}
	p.agent.hold(func(held *run.Holdings) { held.Reached = g.step })
	step := g.step
	switch {
	case p.leftBehind, p.w.State == Sharded && !g.stoppedWhole:
		return
	case !g.stoppedWhole && p.w.oneIn(4):
		// It had yet to hear all the gradients of the last step.
		step--
	}
	if p.handedOver = true; step > g.firstStep {
		p.agent.take(g.run, g.piece(p.nodeRank, step))
	}
}
