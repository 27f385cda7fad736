package rendezvous

import (
	"fmt"
	"slices"

	"nomad-driver-elastic/internal/core/run"
)

// tendRecord makes sure that a run record exists and has a coordinator, and does the
// coordinator's work if that is this member.
func (t *turn) tendRecord() {
	coordinating := t.known != nil && t.known.Coordinator.Member == t.self.ID
	t.do.Coordinate = coordinating
	switch {
	case t.known == nil || t.known.Phase.Over():
	case coordinating:
		// Until it can take the roll, it keeps its links and what they have found out.
		t.do.Listen = t.listening
	default:
		t.do.Listen = []run.Contact{t.known.Coordinator}
	}
	if t.blind != "" {
		// No deadline runs while nobody can answer.
		t.desk = desk{}
		return
	}
	switch record := t.known; {
	case record == nil, record.Phase.Over() && !t.belongs():
		t.claim(t.newRun(t.self.Job))
	case record != t.Store.Run:
		t.claim(t.restored())
	case record.Phase.Over():
	case coordinating && t.Store.Held:
		if t.Store.Full {
			t.coordinate()
		}
	case !t.Store.Held, t.coordinatorGone(), t.coordinatorCutOff():
		taken := *record
		t.claim(&taken)
	}
}

// restored returns the known record, fit to replace the older one that Consul has, or none.
func (t *turn) restored() *run.Run {
	record := *t.known
	record.Unconfirmed = true
	if record.Phase == run.Forming {
		record.Skip++
	}
	if stored := t.Store.Run; stored != nil && stored.ID != record.ID && len(stored.Roles) > 0 {
		// The other run has written the np keys, which must not pass for an operator's edit.
		record.Roles = slices.Clone(record.Roles)
		for i := range record.Roles {
			record.Roles[i].Spec = run.NP{}
		}
	}
	return &record
}

// coordinatorGone trusts only a link that has worked, or a firewall would unseat every coordinator.
// It believes a silent one that still writes, or the two sides of a partition would take turns.
func (t *turn) coordinatorGone() bool {
	link := t.Links[t.known.Coordinator.Member]
	return link.Heard && (link.Closed || (link.Silent && t.reached(t.wroteUnheard.Add(excuseLeases*t.self.Policy.Lease))))
}

// claim writes a record that names this member as its coordinator.
func (t *turn) claim(record *run.Run) {
	t.desk = desk{}
	if t.leaving() {
		return
	}
	record.Coordinator, record.Doubted = t.self.Contact(), nil
	t.do.Write = &run.Write{Run: record, Index: t.Store.Index, Seize: true}
}

// newRun returns a clean record to replace the known one.
func (t *turn) newRun(job run.JobRef) *run.Run {
	record := &run.Run{
		ID:          fmt.Sprintf("%s-%d", t.self.ID, t.Store.Index),
		Job:         job,
		Phase:       run.Forming,
		MaxRestarts: t.self.Policy.MaxRestarts,
		Coordinator: t.self.Contact(),
		Began:       t.now,
	}
	if t.known != nil {
		record.Previous = &run.Ending{Run: t.known.ID, Phase: t.known.Phase, Result: t.known.Result}
		record.Roll = t.known.Roll
	}
	record.Unconfirmed = t.known == nil
	return record
}
