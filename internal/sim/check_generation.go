package sim

import (
	"slices"

	"nomad-driver-elastic/internal/rendezvous"
)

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
	if policy := w.truth.agents[next.Seats[0].Member].self.Policy; policy.SortByAddress || policy.RolesAsWritten {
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
