package sim

import (
	"slices"

	"nomad-driver-elastic/internal/core/run"
)

// checkGeneration judges a generation as it forms.
func (w *World) checkGeneration(r *runTruth, record *run.Run) {
	t, seats := &w.truth, record.Generation.Seats
	w.checkImages(seats)
	w.checkState(r, record)
	counts := map[string]int{}
	for i, seat := range seats {
		a := t.agents[seat.Member]
		counts[seat.Role]++
		if record.Generation.NodeRank(seat.Member) != i || seat.Workers != a.self.Workers || seat.Role != a.self.Role {
			w.fail("guarantee 1: %s has a wrong seat, or two", seat.Member)
		}
		if len(r.generations) == 0 {
			r.submission = max(r.submission, a.submission)
		} else if a.submission > r.submission {
			w.failUnlessHistoryLost("guarantee 8: %s carries on the run of an earlier submission", seat.Member)
		}
	}
	for role, group := range w.nomad.roles() {
		fits := func(np run.NP) bool { return np.Min <= counts[role] && counts[role] <= np.Max }
		inForce := slices.ContainsFunc(record.Roles, func(r run.Role) bool { return r.Name == role && fits(r.NP) })
		asked := slices.ContainsFunc(t.sizes[role], fits) || slices.ContainsFunc(t.edits, fits)
		if (!inForce || !asked || counts[role]%group.Policy.Step != 0) && (group.Count > 0 || counts[role] > 0) {
			w.fail("guarantee 2: generation %d has %d members of role %s", record.Generation.Number, counts[role], role)
		}
	}
	if t.historyLost {
		return
	}
	if len(r.generations) == 0 {
		w.checkFirstGeneration(record)
		return
	}
	last := r.generations[len(r.generations)-1]
	if last.succeeded() && w.undisturbed(last) {
		w.fail("guarantee 7: a generation formed after every worker had exited 0")
	}
	w.checkOrder(last, &record.Generation)
	w.checkBackoff(r, last, &record.Generation)
}

func (w *World) checkFirstGeneration(record *run.Run) {
	if record.Restarts != 0 {
		w.fail("guarantee 8: a new run starts with %d restarts", record.Restarts)
	}
	last := w.truth.latest
	if last == nil || record.Job.Service {
		return
	}
	old := w.truth.runs[last.run].record.Job
	if record.Job.CreateIndex == old.CreateIndex && record.Job.Version <= old.Version {
		w.fail("guarantee 7: version %d of the job is run a second time", record.Job.Version)
	}
}

func (w *World) checkOrder(last *generation, next *run.Generation) {
	if policy := w.truth.agents[next.Seats[0].Member].self.Policy; policy.SortByAddress || policy.RolesAsWritten {
		return
	}
	old := last.assignment
	sameShape := slices.EqualFunc(old.Seats, next.Seats, func(a, b run.Seat) bool {
		return a.Role == b.Role && a.Workers == b.Workers
	})
	previous := -1
	for was, seat := range old.Seats {
		now := next.NodeRank(seat.Member)
		if now < 0 || w.truth.agents[seat.Member].unreachableSince(last.formed-w.catchUp()) {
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
