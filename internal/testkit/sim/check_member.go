package sim

import (
	"slices"
	"strings"

	"nomad-driver-elastic/internal/core/run"
)

// checkStart judges a start of workers, and returns their generation.
func (w *World) checkStart(a *agent, assignment *run.Generation) *generation {
	generations := w.truth.runs[a.loop.Run().ID].generations
	i := slices.IndexFunc(generations, func(g *generation) bool { return !g.differsFrom(assignment) })
	switch {
	case i < 0:
		w.fail("guarantee 1: %s starts a generation %d that Consul never accepted", a.self.ID, assignment.Number)
		return nil
	case a.pool.running():
		w.fail("guarantee 3: %s starts workers beside its own", a.self.ID)
	case slices.ContainsFunc(generations[i].pools, func(p *pool) bool { return p.agent == a }):
		w.failUnlessHistoryLost("guarantee 1: %s starts generation %d twice", a.self.ID, assignment.Number)
	}
	for _, other := range w.agents {
		p, formed := other.pool, generations[i].formed
		if p.running() && p.generation.formed < formed && !other.unreachableSince(formed-w.catchUp()) {
			w.failUnlessHistoryLost("guarantee 3: %s starts generation %d while %s still runs %d",
				a.self.ID, assignment.Number, other.self.ID, p.generation.assignment.Number)
		}
	}
	return generations[i]
}

// checkStaleWorkers holds a member that was out of reach to stopping its workers once it is back.
func (w *World) checkStaleWorkers() {
	latest := w.truth.latest
	for _, a := range w.agents {
		p := a.pool
		if !p.running() || p.generation == latest || a.outgoing {
			continue
		}
		if since := w.now - w.catchUp(); (latest == nil || latest.formed < since) && !a.offlineSince(since) {
			w.failUnlessHistoryLost("guarantee 3: %s goes on running generation %d",
				a.self.ID, p.generation.assignment.Number)
		}
	}
}

func (w *World) checkStop(p *pool) {
	if !p.generation.over && p.generation == w.truth.latest && p.generation.run == w.truth.record.ID &&
		!p.agent.outgoing {
		w.failUnlessHistoryLost("guarantee 9: %s stops its workers although their generation goes on", p.agent.self.ID)
	}
}

// checkCutOff judges a member that begins to tell its peers that it cannot use Consul. It may be early, which
// does no harm as they act only after another lease: it counts from a write that it wanted up to half a lease
// before the fault, and from evictions even if they succeed.
func (w *World) checkCutOff(a *agent) {
	const requests = 5 * longestLatency
	lease := a.self.Policy.Lease
	evicted := a.lastEviction > 0 && w.now-a.lastEviction <= lease+requests
	if !evicted && (!a.denied() || w.now-a.denial.since < lease/2-requests) {
		w.fail("guarantee 9: %s says that it is cut off while Consul serves it", a.self.ID)
	}
}

func (w *World) checkExit(a *agent, exit run.Exit) {
	if a.pool.running() {
		w.fail("guarantee 10: %s exits with its workers running", a.self.ID)
	}
	known := a.loop.Run()
	ejects := func(b run.Ban) bool { return b.Eject && b.Covers(&a.self) }
	switch {
	case a.askedToLeave:
		return
	case known == nil:
		if exit.Code == 0 || w.now-a.startedAt < a.self.Policy.JoinTimeout {
			w.fail("%s gave up on Consul early, or with exit code 0", a.self.ID)
		}
		return
	case exit.Code != 0 && slices.ContainsFunc(known.Bans, ejects):
		return
	case exit.Code != 0 && known.Pins[imageKey] != "" && known.Pins[imageKey] != a.image:
		// It has the image of an earlier run.
		return
	}
	r := w.truth.runs[known.ID]
	if a.pool != nil && !strings.Contains(exit.Message, r.record.Result) || !r.record.Phase.Over() && a.pool != nil {
		r = w.truth.runs[a.pool.generation.run]
	}
	switch record := r.record; {
	case !record.Phase.Over(), (exit.Code == 0) != (record.Phase == run.Succeeded),
		!strings.Contains(exit.Message, record.Result):
		w.failUnlessHistoryLost("guarantee 7: %s exits %d with %q, but its run is %s: %s",
			a.self.ID, exit.Code, exit.Message, record.Phase, record.Result)
	case r.submission > 0 && a.submission > r.submission:
		w.failUnlessHistoryLost("guarantee 8: %s takes the ending of an earlier submission for its own", a.self.ID)
	}
}
