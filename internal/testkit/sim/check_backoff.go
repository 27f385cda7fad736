package sim

import (
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// The rule of the restart back-off. These are not the coordinator's own constants, so that a change
// there is noticed.
const (
	quickTime    = 10 * time.Second
	firstBackoff = 3 * time.Second
	maxBackoff   = time.Minute
)

// quickFailures bounds the number of quick failures in a row. Other faults can blur it.
type quickFailures struct{ least, most int }

// unknownFailures allows any back-off, and demands none.
var unknownFailures = quickFailures{most: 100}

func backoffAfter(failures int) (pause time.Duration) {
	for range failures - 1 {
		pause = min(max(2*pause, firstBackoff), maxBackoff)
	}
	return pause
}

// noteEnd notes the record that first says that a generation is over.
func (w *World) noteEnd(g *generation, record *run.Run) {
	g.ended, g.oneClock = w.now, g.formedBy == record.Coordinator.Member
	g.disturbances = w.truth.disturbances
	g.quiet = w.atRest()
}

// atRest reports whether nothing but the workers has been the matter of late.
func (w *World) atRest() bool {
	since := w.now - max(w.catchUp(), recallTime+500*ms)
	troubled := func(a *agent) bool { return a.conditions != 0 || a.outgoing || a.offlineSince(since) }
	return w.Firewall == NoFirewall && w.truth.lastDisturbance < since && !slices.ContainsFunc(w.live(), troubled)
}

// checkBackoff judges the time from the end of a run's last generation to the one that forms now.
func (w *World) checkBackoff(r *runTruth, last *generation, next *run.Generation) {
	// The coordinator times a generation from its decisions, and the truth from its writes.
	const margin = 500 * ms
	sure, lasted := last.oneClock && w.undisturbed(last), last.ended-last.formed
	failed := sure && len(last.culprits) > 0 && !last.planned
	count := &r.quickFailures
	if !sure || lasted > quickTime-margin {
		count.least = 0
	}
	if sure && lasted > quickTime+margin {
		count.most = 0
	}
	var shortest, longest time.Duration
	if failed {
		count.least++
		shortest = backoffAfter(count.least)
	}
	if last.faulted() {
		count.most++
		longest = backoffAfter(count.most)
	}
	if slices.ContainsFunc(next.Seats, func(seat run.Seat) bool { return w.truth.agents[seat.Member].old }) {
		shortest, longest = 0, 0
	}

	waited := w.now - last.ended
	if waited < shortest {
		w.fail("back-off: the restart after %d quick failures in a row waited only %s", count.least, waited)
	}
	sameMembers := slices.EqualFunc(last.assignment.Seats, next.Seats, func(a, b run.Seat) bool {
		return a.Member == b.Member
	})
	if !failed || !sameMembers || !last.quiet || last.disturbances != w.truth.disturbances ||
		w.truth.lastResize > last.formed {
		return
	}
	settle := w.nomad.job.Groups[0].Policy.Settle
	if w.now > max(last.ended+longest, last.stopped)+settle+margin {
		w.fail("back-off: the restart after %d quick failures at most waited %s", count.most, waited)
	}
}
