package sim

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// The checks name the guarantees by their numbers in docs/guarantees.md.

// checkRecord judges each run record that Consul accepts.
func (w *World) checkRecord(record *run.Run) {
	if err := record.Check(); err != nil {
		w.fail("a run record was written that cannot be read back: %v", err)
		return
	}
	t := &w.truth
	const maxWrites, window = 40, 2 * time.Second
	t.writes = append(t.writes, w.now)
	if len(t.writes) > maxWrites && w.now-t.writes[len(t.writes)-maxWrites] < window {
		w.fail("the run record was written %d times in %s", maxWrites, window)
	}
	r := t.runs[record.ID]
	if r == nil {
		r = &runTruth{record: &run.Run{Phase: run.Forming}}
		t.runs[record.ID] = r
	}
	before := r.record
	known := r.generation(record.Generation.Number)
	forms := record.Generation.Number > 0 && (known == nil || known.differsFrom(&record.Generation))
	if t.recordLost && !t.historyLost {
		// Whatever members put back or begin meanwhile, nothing may be decided from it.
		t.recordLost = !t.remembers(record)
		if t.recordLost {
			if forms {
				w.fail("guarantee 1: generation %d formed from a record that was out of date", record.Generation.Number)
			}
			return
		}
	}
	if forms {
		if known != nil {
			w.failUnlessHistoryLost("guarantee 1: generation %d names two assignments", record.Generation.Number)
		}
		w.checkGeneration(r, record)
		r.add(&generation{
			run: record.ID, assignment: &record.Generation, formed: w.now, formedBy: record.Coordinator.Member,
		})
		t.formed++
		w.nomad.failures = 0
	}
	if g := r.generation(record.Generation.Number); g != nil {
		if !g.over && record.Phase != run.Running {
			w.noteEnd(g, record)
		}
		t.latest, g.over = g, record.Phase != run.Running
	}
	r.record, t.record = record, record
	if !t.historyLost {
		w.checkTransition(r, before, record)
	}
}

func (g *generation) differsFrom(other *run.Generation) bool {
	return &g.assignment.Seats[0] != &other.Seats[0] && !reflect.DeepEqual(g.assignment, other)
}

func (w *World) failUnlessHistoryLost(format string, args ...any) {
	if !w.truth.historyLost {
		w.fail(format, args...)
	}
}

func (w *World) checkTransition(r *runTruth, before, record *run.Run) {
	switch {
	case before.Phase.Over() && (record.Phase != before.Phase || record.Result != before.Result):
		w.fail("guarantee 7: a run that had %s is now %s", before.Phase, record.Phase)
	case progress(record) < progress(before):
		w.fail("guarantee 1: the run went back from generation %d, %s, to %d, %s",
			before.Generation.Number, before.Phase, record.Generation.Number, record.Phase)
	}
	g := r.generation(before.Generation.Number)
	if g != nil {
		w.checkBudget(r, g, before, record)
		w.checkLosses(g, before, record)
	}
	if record.Phase == run.Succeeded && (g == nil || !g.succeeded()) {
		w.fail("guarantee 7: the run succeeded although a worker has not exited 0")
	}
	if record.Phase == run.Failed && !before.Phase.Over() && !w.mayFail(r, record) {
		w.fail("guarantee 4: the run failed without need: %s", record.Result)
	}
}

func (g *generation) faulted() bool { return g.stalled || len(g.culprits) > 0 }

// undisturbed reports whether all the generation's members have stayed, and in touch.
func (w *World) undisturbed(g *generation) bool {
	return !slices.ContainsFunc(g.assignment.Seats, func(seat run.Seat) bool {
		a := w.truth.agents[seat.Member]
		return a.outgoing || a.offlineSince(g.formed-w.catchUp())
	})
}

func (w *World) checkBudget(r *runTruth, g *generation, before, record *run.Run) {
	charged := record.Restarts - before.Restarts
	judgedNow := progress(before)%4 < 2 && progress(record) >= 4*before.Generation.Number+2
	policy := &w.truth.agents[g.assignment.Seats[0].Member].self.Policy
	switch {
	case charged < 0 && (policy.RefillAfter == 0 || w.now-g.formed < policy.RefillAfter):
		w.fail("guarantee 6: the budget was refilled early")
	case charged > 0 && !g.faulted():
		w.fail("guarantee 6: generation %d cost a restart although no worker failed by itself", g.assignment.Number)
	case charged > 1 || (charged == 1 && !judgedNow):
		w.fail("guarantee 6: generation %d cost more than one restart", g.assignment.Number)
	case record.Restarts > record.MaxRestarts && charged > 0:
		w.fail("guarantee 6: restart %d of %d", record.Restarts, record.MaxRestarts)
	}
	if !judgedNow || len(g.culprits) != 1 || g.stalled || !w.undisturbed(g) || record.Phase == run.Succeeded ||
		g.planned {
		g.planned = g.planned || (record.Incident != nil && record.Incident.Cause.Planned() &&
			record.Generation.Number == g.assignment.Number)
		return
	}
	culprit := g.culprits[0]
	switch cause := record.LastFailure; {
	case slices.Contains(policy.FreeExitCodes, culprit.exitCode):
		if charged > 0 {
			w.fail("guarantee 6: the free exit code %d cost a restart", culprit.exitCode)
		}
	case charged == 0 && record.Phase != run.Failed:
		w.fail("guarantee 6: the failure of %s cost nothing", culprit.agent.self.ID)
	case cause == nil || cause.Member != culprit.agent.self.ID:
		w.fail("guarantee 7: the first cause was on %s, but the record has: %v", culprit.agent.self.ID, cause)
	case slices.Contains(policy.FatalExitCodes, culprit.exitCode) && record.Phase != run.Failed:
		w.fail("the run goes on after the fatal exit code %d", culprit.exitCode)
	}
}

func (w *World) checkLosses(g *generation, before, record *run.Run) {
	if record.Incident == nil {
		return
	}
	for _, id := range record.Incident.Lost {
		isNews := before.Incident == nil || !slices.Contains(before.Incident.Lost, id)
		if isNews && !w.truth.agents[id].unreachableSince(min(g.formed, w.now-w.catchUp())) {
			w.fail("guarantee 9: %s was given up for lost while in reach", id)
		}
	}
}

// expectLoss demands that a member that falls silent now is given up within the lease, if nothing
// else is the matter.
func (w *World) expectLoss(victim *agent) {
	g, began := w.truth.latest, w.now
	others := slices.DeleteFunc(w.live(), func(a *agent) bool { return a == victim })
	troubled := func(a *agent) bool { return a.conditions != 0 || a.outgoing || a.offlineSince(began-w.catchUp()) }
	if !g.training() || !victim.pool.running() || len(others) == 0 || !w.atRest() {
		return
	}
	changes := w.truth.disturbances + 1
	// Half a lease of silence and a third for the roll call leave a very short lease no room for the requests.
	const requests = 8 * longestLatency
	lease := victim.self.Policy.Lease
	w.after(max(lease, lease*5/6+requests), func() {
		if w.truth.disturbances == changes && !g.over && g.run == w.truth.record.ID && !g.ending &&
			!slices.ContainsFunc(others, troubled) {
			w.fail("guarantee 4: %s has been silent for a lease, and generation %d goes on",
				victim.self.ID, g.assignment.Number)
		}
	})
}

// mayFail reports whether the truth holds a reason for the run to fail.
func (w *World) mayFail(r *runTruth, record *run.Run) bool {
	if limit := w.nomad.job.Groups[0].Policy.TimeLimit; limit > 0 && len(r.generations) > 0 && w.now-r.generations[0].formed >= limit {
		return true
	}
	policy := w.nomad.job.Groups[0].Policy
	faults := r.earlierFaults
	for _, g := range r.generations {
		if g.faulted() {
			faults++
		}
		if slices.ContainsFunc(g.culprits, func(p *pool) bool {
			return slices.Contains(policy.FatalExitCodes, p.exitCode)
		}) {
			return true
		}
	}
	disagree := slices.ContainsFunc(w.nomad.job.Groups, func(g Group) bool {
		return g.Role == w.nomad.job.Groups[0].Role && (g.Policy.NP != policy.NP || g.Policy.Step != policy.Step)
	})
	return faults > policy.MaxRestarts || policy.Tolerance == run.TolerateNothing || disagree ||
		(strings.Contains(record.Result, "join_timeout") && w.lacksMembers(record))
}

// lacksMembers reports whether a role has had too few steady members of late.
func (w *World) lacksMembers(record *run.Run) bool {
	for _, role := range record.Roles {
		steady := 0
		for _, a := range w.agents {
			if a.self.Role == role.Name && !a.outgoing && !a.offlineSince(w.now-w.catchUp()) &&
				a.startedAt < w.now-w.catchUp() {
				steady++
			}
		}
		if !role.NP.IsSet() || role.NP.Fit(steady, role.Step) == 0 {
			return true
		}
	}
	return false
}
