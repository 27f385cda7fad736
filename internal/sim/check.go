package sim

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"nomad-driver-elastic/internal/rendezvous"
)

// The checks name the guarantees by their numbers in docs/guarantees.md.

// checkRecord judges each run record that Consul accepts.
func (w *World) checkRecord(run *rendezvous.Run) {
	if err := run.Check(); err != nil {
		w.fail("a run record was written that cannot be read back: %v", err)
		return
	}
	t := &w.truth
	const stormWrites, stormTime = 40, 2 * time.Second
	if t.writes = append(t.writes, w.now); len(t.writes) > stormWrites && w.now-t.writes[len(t.writes)-stormWrites] < stormTime {
		w.fail("the run record was written %d times in %s", stormWrites, stormTime)
	}
	r := t.runs[run.ID]
	if r == nil {
		r = &runTruth{record: &rendezvous.Run{Phase: rendezvous.Forming}}
		t.runs[run.ID] = r
	}
	before := r.record
	if t.forgotten && !t.amnesia {
		// Whatever members put back or begin meanwhile, nothing may be decided from it.
		if t.forgotten = run.ID != t.record.ID || progress(run) < progress(t.record); t.forgotten {
			if known := r.gang(run.Generation.Number); run.Generation.Number > 0 && (known == nil || known.formedDiffers(&run.Generation)) {
				w.fail("guarantee 1: generation %d formed from a record that was out of date", run.Generation.Number)
			}
			return
		}
	}
	if g := r.gang(run.Generation.Number); run.Generation.Number > 0 && (g == nil || g.formedDiffers(&run.Generation)) {
		if g != nil {
			w.failUnlessAmnesia("guarantee 1: generation %d names two assignments", run.Generation.Number)
		}
		w.checkGeneration(r, run)
		t.latest = &gang{run: run.ID, generation: &run.Generation, formed: w.now}
		r.gangs = append(r.gangs, t.latest)
		w.nomad.failures = 0
	}
	if g := r.gang(run.Generation.Number); g != nil {
		t.latest, g.over = g, run.Phase != rendezvous.Running
	}
	r.record, t.record = run, run
	if !t.amnesia {
		w.checkTransition(r, before, run)
	}
}

func (g *gang) formedDiffers(other *rendezvous.Generation) bool {
	return &g.generation.Seats[0] != &other.Seats[0] && !reflect.DeepEqual(g.generation, other)
}

func (w *World) failUnlessAmnesia(format string, args ...any) {
	if !w.truth.amnesia {
		w.fail(format, args...)
	}
}

func (w *World) checkTransition(r *runTruth, before, run *rendezvous.Run) {
	switch {
	case before.Phase.Over() && (run.Phase != before.Phase || run.Result != before.Result):
		w.fail("guarantee 7: a run that had %s is now %s", before.Phase, run.Phase)
	case progress(run) < progress(before):
		w.fail("guarantee 1: the run went back from generation %d, %s, to %d, %s", before.Generation.Number, before.Phase, run.Generation.Number, run.Phase)
	}
	g := r.gang(before.Generation.Number)
	if g != nil {
		w.checkBudget(r, g, before, run)
		w.checkLosses(g, before, run)
	}
	if run.Phase == rendezvous.Succeeded && (g == nil || !g.succeeded()) {
		w.fail("guarantee 7: the run succeeded although a worker has not exited 0")
	}
	if run.Phase == rendezvous.Failed && !before.Phase.Over() && !w.mayFail(r, run) {
		w.fail("guarantee 4: the run failed without need: %s", run.Result)
	}
}

func (g *gang) faulted() bool { return g.stalled || len(g.culprits) > 0 }

// undisturbed reports whether all the gang's members have stayed, and in touch.
func (w *World) undisturbed(g *gang) bool {
	return !slices.ContainsFunc(g.generation.Seats, func(seat rendezvous.Seat) bool {
		a := w.truth.agents[seat.Member]
		return a.outgoing || a.offlineSince(g.formed-catchUp)
	})
}

func (w *World) checkBudget(r *runTruth, g *gang, before, run *rendezvous.Run) {
	charged := run.Restarts - before.Restarts
	judgedNow := progress(before)%4 < 2 && progress(run) >= 4*before.Generation.Number+2
	policy := &w.truth.agents[g.generation.Seats[0].Member].self.Policy
	switch {
	case charged < 0 && (policy.RefillAfter == 0 || w.now-g.formed < policy.RefillAfter):
		w.fail("guarantee 6: the budget was refilled early")
	case charged > 0 && !g.faulted():
		w.fail("guarantee 6: generation %d cost a restart although no worker failed by itself", g.generation.Number)
	case charged > 1 || (charged == 1 && !judgedNow):
		w.fail("guarantee 6: generation %d cost more than one restart", g.generation.Number)
	case run.Restarts > run.MaxRestarts && charged > 0:
		w.fail("guarantee 6: restart %d of %d", run.Restarts, run.MaxRestarts)
	}
	if !judgedNow || len(g.culprits) != 1 || g.stalled || !w.undisturbed(g) || run.Phase == rendezvous.Succeeded || g.planned {
		g.planned = g.planned || (run.Incident != nil && run.Incident.Cause.Planned() && run.Generation.Number == g.generation.Number)
		return
	}
	culprit := g.culprits[0]
	switch cause := run.LastFailure; {
	case slices.Contains(policy.FreeExitCodes, culprit.exitCode):
		if charged > 0 {
			w.fail("guarantee 6: the free exit code %d cost a restart", culprit.exitCode)
		}
	case charged == 0 && run.Phase != rendezvous.Failed:
		w.fail("guarantee 6: the failure of %s cost nothing", culprit.agent.self.ID)
	case cause == nil || cause.Member != culprit.agent.self.ID:
		w.fail("guarantee 7: the first cause was on %s, but the record has: %v", culprit.agent.self.ID, cause)
	case slices.Contains(policy.FatalExitCodes, culprit.exitCode) && run.Phase != rendezvous.Failed:
		w.fail("the run goes on after the fatal exit code %d", culprit.exitCode)
	}
}

func (w *World) checkLosses(g *gang, before, run *rendezvous.Run) {
	if run.Incident == nil {
		return
	}
	for _, id := range run.Incident.Lost {
		isNews := before.Incident == nil || !slices.Contains(before.Incident.Lost, id)
		if isNews && !w.truth.agents[id].unreachableSince(min(g.formed, w.now-catchUp)) {
			w.fail("guarantee 9: %s was given up for lost while in reach", id)
		}
	}
}

// expectLoss demands that a member that falls silent now is given up within the lease, if nothing
// else is the matter.
func (w *World) expectLoss(victim *agent) {
	g, began := w.truth.latest, w.now
	others := slices.DeleteFunc(w.live(), func(a *agent) bool { return a == victim })
	troubled := func(a *agent) bool { return a.ailments != 0 || a.outgoing || a.offlineSince(began-catchUp) }
	if !g.training() || !victim.crew.running() || len(others) == 0 || slices.ContainsFunc(w.live(), troubled) ||
		w.Firewall != NoFirewall || began-w.truth.lastTrouble < catchUp {
		return
	}
	changes := w.truth.troubles + 1
	w.after(victim.self.Policy.Lease, func() {
		if w.truth.troubles == changes && !g.over && g.run == w.truth.record.ID && !g.ending && !slices.ContainsFunc(others, troubled) {
			w.fail("guarantee 4: %s has been silent for a lease, and generation %d goes on", victim.self.ID, g.generation.Number)
		}
	})
}

// mayFail reports whether the truth holds a reason for the run to fail.
func (w *World) mayFail(r *runTruth, run *rendezvous.Run) bool {
	policy := w.nomad.job.Groups[0].Policy
	faults := 0
	for _, g := range r.gangs {
		if g.faulted() {
			faults++
		}
		if slices.ContainsFunc(g.culprits, func(c *crew) bool { return slices.Contains(policy.FatalExitCodes, c.exitCode) }) {
			return true
		}
	}
	disagree := slices.ContainsFunc(w.nomad.job.Groups, func(g Group) bool {
		return g.Role == w.nomad.job.Groups[0].Role && (g.Policy.NP != policy.NP || g.Policy.Step != policy.Step)
	})
	return faults > policy.MaxRestarts || policy.Tolerance == rendezvous.TolerateNothing || disagree ||
		(strings.Contains(run.Result, "join_timeout") && w.lacksMembers(run))
}

// lacksMembers reports whether a role has had too few steady members of late.
func (w *World) lacksMembers(run *rendezvous.Run) bool {
	for _, role := range run.Roles {
		steady := 0
		for _, a := range w.agents {
			if a.self.Role == role.Name && !a.outgoing && !a.offlineSince(w.now-catchUp) && a.born < w.now-catchUp {
				steady++
			}
		}
		if !role.NP.IsSet() || role.NP.Fit(steady, role.Step) == 0 {
			return true
		}
	}
	return false
}

// checkGeneration judges a generation as it forms.
func (w *World) checkGeneration(r *runTruth, run *rendezvous.Run) {
	t, seats := &w.truth, run.Generation.Seats
	counts := map[string]int{}
	for i, seat := range seats {
		a := t.agents[seat.Member]
		counts[seat.Role]++
		if run.Generation.NodeRank(seat.Member) != i || seat.Workers != a.self.Workers || seat.Role != a.self.Role {
			w.fail("guarantee 1: %s has a wrong seat, or two", seat.Member)
		}
		if len(r.gangs) == 0 {
			r.submission = max(r.submission, a.submission)
		} else if a.submission > r.submission {
			w.failUnlessAmnesia("guarantee 8: %s carries on the run of an earlier submission", seat.Member)
		}
	}
	for role, group := range w.nomad.roles() {
		fits := func(np rendezvous.NP) bool { return np.Min <= counts[role] && counts[role] <= np.Max }
		inForce := slices.ContainsFunc(run.Roles, func(r rendezvous.Role) bool { return r.Name == role && fits(r.NP) })
		asked := slices.ContainsFunc(t.sizes[role], fits) || slices.ContainsFunc(t.edits, fits)
		if (!inForce || !asked || counts[role]%group.Policy.Step != 0) && (group.Count > 0 || counts[role] > 0) {
			w.fail("guarantee 2: generation %d has %d members of role %s", run.Generation.Number, counts[role], role)
		}
	}
	if t.amnesia {
		return
	}
	if len(r.gangs) == 0 {
		w.checkFirstGeneration(run)
		return
	}
	last := r.gangs[len(r.gangs)-1]
	if last.succeeded() && w.undisturbed(last) {
		w.fail("guarantee 7: a generation formed after every worker had exited 0")
	}
	w.checkOrder(last, &run.Generation)
}

func (w *World) checkFirstGeneration(run *rendezvous.Run) {
	if run.Restarts != 0 {
		w.fail("guarantee 8: a new run starts with %d restarts", run.Restarts)
	}
	last := w.truth.latest
	if last == nil || run.Job.Service {
		return
	}
	old := w.truth.runs[last.run].record.Job
	if run.Job.CreateIndex == old.CreateIndex && run.Job.Version <= old.Version {
		w.fail("guarantee 7: version %d of the job is run a second time", run.Job.Version)
	}
}

func (w *World) checkOrder(last *gang, next *rendezvous.Generation) {
	if w.truth.agents[next.Seats[0].Member].self.Policy.SortByAddress {
		return
	}
	old := last.generation
	sameShape := slices.EqualFunc(old.Seats, next.Seats, func(a, b rendezvous.Seat) bool { return a.Role == b.Role && a.Workers == b.Workers })
	previous := -1
	for was, seat := range old.Seats {
		now := next.NodeRank(seat.Member)
		if now < 0 || w.truth.agents[seat.Member].unreachableSince(last.formed-catchUp) {
			continue
		}
		switch {
		case now < previous:
			w.fail("guarantee 5: the survivors changed their order")
		case old.NodeRank(next.Seats[0].Member) < 0:
			w.fail("guarantee 5: node rank 0 went to a newcomer although %s survived", seat.Member)
		case sameShape && now != was && now != 0:
			w.fail("guarantee 5: %s moved from node rank %d to %d at the same size", seat.Member, was, now)
		}
		previous = now
	}
}

// checkStart judges a start of workers, and returns their gang.
func (w *World) checkStart(a *agent, generation *rendezvous.Generation) *gang {
	gangs := w.truth.runs[a.state.Run().ID].gangs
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

func (w *World) checkExit(a *agent, exit rendezvous.Exit) {
	if a.crew.running() {
		w.fail("guarantee 10: %s exits with its workers running", a.self.ID)
	}
	known := a.state.Run()
	switch {
	case !a.seen.LeaveBy.IsZero():
		return
	case known == nil:
		if exit.Code == 0 || w.now-a.born < a.self.Policy.JoinTimeout {
			w.fail("%s gave up on Consul early, or with exit code 0", a.self.ID)
		}
		return
	case exit.Code != 0 && slices.ContainsFunc(known.Bans, func(b rendezvous.Ban) bool { return b.Eject && b.Covers(&a.self) }):
		return
	}
	r := w.truth.runs[known.ID]
	if a.crew != nil && !strings.Contains(exit.Message, r.record.Result) || !r.record.Phase.Over() && a.crew != nil {
		r = w.truth.runs[a.crew.gang.run]
	}
	switch run := r.record; {
	case !run.Phase.Over(), (exit.Code == 0) != (run.Phase == rendezvous.Succeeded), !strings.Contains(exit.Message, run.Result):
		w.failUnlessAmnesia("guarantee 7: %s exits %d with %q, but its run is %s: %s", a.self.ID, exit.Code, exit.Message, run.Phase, run.Result)
	case r.submission > 0 && a.submission > r.submission:
		w.failUnlessAmnesia("guarantee 8: %s takes the ending of an earlier submission for its own", a.self.ID)
	}
}

// recovered reports whether the job trains with all that it can use, or has ended for all.
func (w *World) recovered() bool {
	run, g := w.Record(), w.truth.latest
	if slices.ContainsFunc(w.nomad.allocs, func(al *alloc) bool { return !al.terminal && (al.outgoing || al.task == nil || al.task.gone) }) {
		return false
	}
	if !slices.ContainsFunc(w.agents, func(a *agent) bool { return !a.gone }) {
		return true
	}
	if run == nil || run.Phase != rendezvous.Running || run.ID != g.run || !g.training() {
		return false
	}
	if w.nomad.job.Groups[0].Policy.Tolerance == rendezvous.TolerateNothing {
		// Such a run keeps the size that it began with.
		return true
	}
	for _, role := range run.Roles {
		seated, welcome := 0, 0
		for _, a := range w.live() {
			if a.self.Role != role.Name {
				continue
			}
			if run.Generation.NodeRank(a.self.ID) >= 0 {
				seated++
			}
			if !slices.ContainsFunc(run.Bans, func(b rendezvous.Ban) bool { return b.Covers(&a.self) }) {
				welcome++
			}
		}
		asked := role.NP == w.nomad.size(role.Name) || slices.Contains(w.truth.edits[w.truth.staleEdits:], role.NP)
		if !asked || seated < role.NP.Fit(welcome, role.Step) || (seated > role.NP.Max && role.NP.Fit(welcome, role.Step) > 0) {
			return false
		}
	}
	return true
}

// checkNothingLeft judges a job whose tasks are all gone.
func (w *World) checkNothingLeft() {
	w.Wait(time.Minute)
	if len(w.store.sessions) > 0 || len(w.live()) > 0 {
		w.fail("guarantee 10: %d sessions and %d agents remain", len(w.store.sessions), len(w.live()))
	}
}
