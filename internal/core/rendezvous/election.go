package rendezvous

import (
	"fmt"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// electOrCoordinate makes sure that a run record exists and has a coordinator, and does the
// coordinator's work if that is this member.
func (s *step) electOrCoordinate() {
	coordinating := s.known != nil && s.known.Coordinator.Member == s.self.ID
	s.do.Coordinate = coordinating
	switch {
	case s.known == nil || s.known.Phase.Over():
	case coordinating:
		// Until it can read the members' keys, it keeps its links and what they have found out.
		s.do.Listen = s.listening
	default:
		s.do.Listen = []run.Contact{s.known.Coordinator}
	}
	if s.storeError != "" {
		// No deadline runs while nobody can answer.
		s.timers = coordinatorTimers{}
		return
	}
	switch record := s.known; {
	case record == nil, record.Phase.Over() && !s.inRun():
		s.claim(newRun(s.self, s.self.Job, record, s.Store.Index, s.now))
	case s.storeBehind:
		s.claim(s.restored())
	case record.Phase.Over():
	case coordinating && s.Store.Held:
		if s.Store.Full {
			s.coordinate()
		}
	case !s.Store.Held, s.coordinatorLost():
		taken := *record
		s.claim(&taken)
	}
}

// restored returns the known record, fit to replace the older one that Consul has, or none.
func (s *step) restored() *run.Run {
	record := *s.known
	record.Unconfirmed = true
	if record.Phase == run.Forming {
		record.Skip++
	}
	if stored := s.Store.Run; stored != nil && stored.ID != record.ID && len(stored.Roles) > 0 {
		// The other run has written the np keys, which must not pass for an operator's edit.
		record.Roles = slices.Clone(record.Roles)
		for i := range record.Roles {
			record.Roles[i].Spec = run.NP{}
		}
	}
	return &record
}

// coordinatorLost reports whether to take over from a coordinator that still holds its session.
func (s *step) coordinatorLost() bool {
	link, lease := s.Links[s.known.Coordinator.Member], s.self.Policy.Lease
	switch {
	// Only a link that has worked counts, or a firewall would unseat every coordinator.
	case link.Heard && link.Closed:
		return true
	// A silent one that still writes stays, or the two sides of a partition would take turns.
	case link.Heard && link.Silent && s.dueOrWake(s.silentWriteAt.Add(trustLeases*lease)):
		return true
	}
	return s.timers.coordinatorReport.confirmed(s.clock, link, s.Store.Index, lease)
}

// claim writes a record that names this member as its coordinator.
func (s *step) claim(record *run.Run) {
	s.timers = coordinatorTimers{}
	// A leaver coordinates only where nobody else does, to find an heir for its state.
	if s.leaving() && (s.uncoordinatedSince.IsZero() || s.storeBehind || !s.leavesState() || !s.dueOrWake(s.uncoordinatedSince.Add(coordinatorPatience/2))) {
		return
	}
	record.Coordinator, record.Doubted = s.self.Contact(), nil
	s.do.Write = &run.Write{Run: record, Index: s.Store.Index, Seize: true}
}

// newRun returns a clean record to replace previous, which may be nil, at an index of the run key.
func newRun(self *run.Profile, job run.JobRef, previous *run.Run, index uint64, now time.Time) *run.Run {
	record := &run.Run{
		ID:          fmt.Sprintf("%s-%d", self.ID, index),
		Job:         job,
		Phase:       run.Forming,
		MaxRestarts: self.Policy.MaxRestarts,
		Coordinator: self.Contact(),
		Unconfirmed: previous == nil,
		Began:       now,
	}
	if previous != nil {
		record.Previous = &run.Ending{Run: previous.ID, Phase: previous.Phase, Result: previous.Result}
		record.Roll = previous.Roll
	}
	return record
}
