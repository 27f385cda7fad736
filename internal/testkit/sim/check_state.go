package sim

import (
	"slices"

	"nomad-driver-elastic/internal/core/run"
)

// checkState judges the state that a generation is given as it forms.
func (w *World) checkState(r *runTruth, record *run.Run) {
	resume := record.Generation.State
	if resume == nil {
		if !slices.ContainsFunc(record.Generation.Seats, func(seat run.Seat) bool { return w.truth.agents[seat.Member].self.Peer == nil }) {
			w.fail("guarantee 13: all members keep state, and generation %d has none", record.Generation.Number)
		}
		return
	}
	if resume.Copy != nil {
		w.checkWhole(record)
	}
	last := w.truth.latest
	if w.truth.historyLosses > 0 || last == nil || last.assignment.State == nil || last.resumed < len(last.assignment.Seats) {
		return
	}
	step, _ := w.firstStepOf(resume)
	lost, sameRun := last.step-step, last.run == record.ID
	switch {
	case resume.Suspect > 0:
		if faulted := slices.DeleteFunc(slices.Clone(r.generations), func(g *generation) bool { return !g.faulted() }); len(faulted) < 2 {
			w.fail("guarantee 14: the run went back without two failures")
		}
	case lost > 0 && last.stoppedWhole && w.onlyPlannedSince(last) && (sameRun && w.hadHeir(last) || w.StateDir):
		w.fail("guarantee 14: a planned change lost steps %d to %d", step+1, last.step)
	case lost > 1 && w.State == Replicated && sameRun && slices.ContainsFunc(last.pools, func(p *pool) bool { return p.handedOver && w.steady(p.agent, last) }):
		w.fail("guarantee 14: steps %d to %d were lost although a replica survived", step+1, last.step)
	case lost > snapshotSteps && last.step > last.firstStep+snapshotSteps && w.State == Sharded && sameRun && w.lostOneOfSeveral(last):
		w.fail("guarantee 14: the loss of one member cost the snapshot of step %d", last.step-last.step%snapshotSteps)
	}
}

// checkWhole demands that the pieces are all of one step of one generation of the run, and are where the record says.
func (w *World) checkWhole(record *run.Run) {
	chosen := record.Generation.State.Copy
	var by *generation
	for index, piece := range chosen.Pieces {
		i := slices.IndexFunc(w.truth.saved, func(saved savedPiece) bool { return saved.Digest == piece.Digest })
		if i < 0 {
			w.fail("guarantee 13: nobody saved %s", piece.Digest)
			return
		}
		saved := w.truth.saved[i]
		if index == 0 {
			by = saved.by
		}
		switch {
		case saved.by.run != record.ID:
			w.fail("guarantee 13: generation %d resumes from another run's state", record.Generation.Number)
		case saved.by != by || saved.Step != chosen.Step:
			w.fail("guarantee 13: generation %d resumes from a mix of two states", record.Generation.Number)
		case saved.Index != index || saved.Of != len(chosen.Pieces):
			w.fail("guarantee 13: generation %d resumes from a torn state", record.Generation.Number)
		}
		holder := w.truth.agents[record.Generation.Holder(piece.Holders[0]).Key]
		if !holder.holds(piece.Digest) && !holder.offlineSince(w.now-w.catchUp()) && !holder.pool.running() {
			w.fail("guarantee 13: %s does not have %s", holder.self.ID, piece.Digest)
		}
	}
}

// steady reports whether a member has stayed, and in touch, since a generation formed.
func (w *World) steady(a *agent, g *generation) bool {
	return !a.outgoing && !a.offlineSince(g.formed-w.catchUp())
}

// onlyPlannedSince reports whether nothing but Nomad's own orders has happened to any member since a generation formed.
func (w *World) onlyPlannedSince(g *generation) bool {
	return w.truth.lastFault < g.formed-2*w.catchUp() && !g.faulted() && w.Firewall == NoFirewall &&
		!slices.ContainsFunc(w.agents, func(a *agent) bool { return a.conditions != 0 || a.self.Peer == nil })
}

// hadHeir reports whether some member has been there from well before a generation's end until now.
func (w *World) hadHeir(g *generation) bool {
	return slices.ContainsFunc(w.live(), func(a *agent) bool {
		return w.steady(a, g) && a.startedAt < g.ended-w.catchUp() && a.submission == g.pools[0].agent.submission
	})
}

func (w *World) lostOneOfSeveral(g *generation) bool {
	steady := slices.DeleteFunc(slices.Clone(g.pools), func(p *pool) bool { return !w.steady(p.agent, g) })
	return len(steady) >= max(len(g.pools)-1, 1) && !slices.ContainsFunc(g.pools, func(p *pool) bool { return p.agent.lastUnreachable > g.formed || p.agent.frozen })
}
