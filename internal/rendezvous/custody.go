package rendezvous

import (
	"fmt"
	"slices"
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
		t.do.Listen = []Contact{t.known.Coordinator}
	}
	if t.blind != "" {
		// No deadline runs while nobody can answer.
		t.desk = desk{}
		return
	}
	switch run := t.known; {
	case run == nil, run.Phase.Over() && !t.belongs():
		t.claim(t.newRun(t.self.Job))
	case run != t.Store.Run:
		t.claim(t.restored())
	case run.Phase.Over():
	case coordinating && t.Store.Held:
		if t.Store.Full {
			t.coordinate()
		}
	case !t.Store.Held, t.coordinatorGone(), t.coordinatorCutOff():
		taken := *run
		t.claim(&taken)
	}
}

// restored returns the known record, fit to replace the older one that Consul has, or none.
func (t *turn) restored() *Run {
	run := *t.known
	run.Unconfirmed = true
	if run.Phase == Forming {
		run.Skip++
	}
	if stored := t.Store.Run; stored != nil && stored.ID != run.ID && len(stored.Roles) > 0 {
		// The other run has written the np keys, which must not pass for an operator's edit.
		run.Roles = slices.Clone(run.Roles)
		for i := range run.Roles {
			run.Roles[i].Spec = NP{}
		}
	}
	return &run
}

// coordinatorGone trusts only a link that has worked, or a firewall would unseat every coordinator.
// It believes a silent one that still writes, or the two sides of a partition would take turns.
func (t *turn) coordinatorGone() bool {
	link := t.Links[t.known.Coordinator.Member]
	return link.Heard && (link.Closed || (link.Silent && t.reached(t.wroteUnheard.Add(excuseLeases*t.self.Policy.Lease))))
}

// claim writes a record that names this member as its coordinator.
func (t *turn) claim(run *Run) {
	t.desk = desk{}
	if t.leaving() {
		return
	}
	run.Coordinator, run.Doubted = Contact{t.self.ID, t.self.Beacon}, nil
	t.do.Write = &Write{Run: run, Index: t.Store.Index, Seize: true}
}

// newRun returns a clean record to replace the known one.
func (t *turn) newRun(job JobRef) *Run {
	run := &Run{
		ID:          fmt.Sprintf("%s-%d", t.self.ID, t.Store.Index),
		Job:         job,
		Phase:       Forming,
		MaxRestarts: t.self.Policy.MaxRestarts,
		Coordinator: Contact{t.self.ID, t.self.Beacon},
		Began:       t.now,
	}
	if t.known != nil {
		run.Previous = &Ending{t.known.ID, t.known.Phase, t.known.Result}
		run.Roll = t.known.Roll
	}
	run.Unconfirmed = t.known == nil
	return run
}
