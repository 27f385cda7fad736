package sim

import (
	"slices"
	"strings"

	"nomad-driver-elastic/internal/core/run"
)

// checkStart judges a start of workers, and returns their gang.
func (w *World) checkStart(a *agent, generation *run.Generation) *gang {
	gangs := w.truth.runs[a.loop.Run().ID].gangs
	i := slices.IndexFunc(gangs, func(g *gang) bool { return !g.formedDiffers(generation) })
	switch {
	case i < 0:
		w.fail("guarantee 1: %s starts a generation %d that Consul never accepted", a.self.ID, generation.Number)
		return nil
	case a.crew.running():
		w.fail("guarantee 3: %s starts workers beside its own", a.self.ID)
	case slices.ContainsFunc(gangs[i].crews, func(c *crew) bool { return c.agent == a }):
		w.failUnlessAmnesia("guarantee 1: %s starts generation %d twice", a.self.ID, generation.Number)
	}
	for _, other := range w.agents {
		if c := other.crew; c.running() && c.gang.formed < gangs[i].formed && !other.unreachableSince(gangs[i].formed-catchUp) {
			w.failUnlessAmnesia("guarantee 3: %s starts generation %d while %s still runs %d", a.self.ID, generation.Number, other.self.ID, c.gang.generation.Number)
		}
	}
	return gangs[i]
}

// checkStaleWorkers holds a member that was out of reach to stopping its workers once it is back.
func (w *World) checkStaleWorkers() {
	latest := w.truth.latest
	for _, a := range w.agents {
		c := a.crew
		if c.running() && c.gang != latest && w.now-latest.formed > catchUp && !a.offlineSince(w.now-catchUp) && !a.outgoing {
			w.failUnlessAmnesia("guarantee 3: %s goes on running generation %d", a.self.ID, c.gang.generation.Number)
		}
	}
}

func (w *World) checkStop(c *crew) {
	if !c.gang.over && c.gang == w.truth.latest && c.gang.run == w.truth.record.ID && !c.agent.outgoing {
		w.failUnlessAmnesia("guarantee 9: %s stops its workers although their generation goes on", c.agent.self.ID)
	}
}

func (w *World) checkExit(a *agent, exit run.Exit) {
	if a.crew.running() {
		w.fail("guarantee 10: %s exits with its workers running", a.self.ID)
	}
	known := a.loop.Run()
	switch {
	case a.askedToLeave:
		return
	case known == nil:
		if exit.Code == 0 || w.now-a.born < a.self.Policy.JoinTimeout {
			w.fail("%s gave up on Consul early, or with exit code 0", a.self.ID)
		}
		return
	case exit.Code != 0 && slices.ContainsFunc(known.Bans, func(b run.Ban) bool { return b.Eject && b.Covers(&a.self) }):
		return
	}
	r := w.truth.runs[known.ID]
	if a.crew != nil && !strings.Contains(exit.Message, r.record.Result) || !r.record.Phase.Over() && a.crew != nil {
		r = w.truth.runs[a.crew.gang.run]
	}
	switch record := r.record; {
	case !record.Phase.Over(), (exit.Code == 0) != (record.Phase == run.Succeeded), !strings.Contains(exit.Message, record.Result):
		w.failUnlessAmnesia("guarantee 7: %s exits %d with %q, but its run is %s: %s", a.self.ID, exit.Code, exit.Message, record.Phase, record.Result)
	case r.submission > 0 && a.submission > r.submission:
		w.failUnlessAmnesia("guarantee 8: %s takes the ending of an earlier submission for its own", a.self.ID)
	}
}
