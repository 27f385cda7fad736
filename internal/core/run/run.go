// Package run holds the records that the members of a run share, and what a member knows of its workers.
//
// One run may have members of several releases. Every struct in the run record therefore has an
// Unknown field, which carries a later release's fields through a rewrite. The first release has
// none, so a field added since must be safe to lose, or belong to a [Feature].
package run

import (
	"errors"
	"fmt"
	"time"

	"nomad-driver-elastic/internal/base/format"
)

// Run is the one record that all members watch. Only a check-and-set changes it.
type Run struct {
	ID string `json:"id"`
	// Job holds the newest version of the job that this run stands for.
	Job   JobRef `json:"job"`
	Phase Phase  `json:"phase"`
	// Waiting says what the run is waiting for. A running run can be waiting to grow.
	Waiting string `json:"waiting,omitempty"`
	// WaitCodes says the same for programs.
	WaitCodes []Code `json:"wait_codes,omitempty"`
	// Short is true while the run cannot form because a role has too few members.
	Short bool `json:"short,omitempty"`
	// Result says how the run ended.
	Result     string `json:"result,omitempty"`
	ResultCode Code   `json:"result_code,omitempty"`
	// ExitCode is what the members of a failed run exit with.
	ExitCode int `json:"exit_code,omitempty"`

	Roles       []Role `json:"roles,omitempty"`
	Restarts    int    `json:"restarts"`
	MaxRestarts int    `json:"max_restarts"`
	// QuickFailures counts the latest failures that each came soon after the one before.
	QuickFailures int `json:"quick_failures,omitempty"`
	// Generation is the latest one that formed. Its number is 0 before the first.
	Generation Generation `json:"generation"`
	// Incident is why that generation is over, until the next one forms.
	Incident *Incident `json:"incident,omitempty"`
	// LastFailure is the first cause of the latest incident that was a failure.
	LastFailure *Failure `json:"last_failure,omitempty"`

	Coordinator Contact `json:"coordinator"`
	// Slots is what Nomad last said of the job's groups, at job version SlotsVersion.
	Slots        []Slot `json:"slots,omitempty"`
	SlotsVersion uint64 `json:"slots_version,omitempty"`
	// Departed holds the allocations that were lost lately, which Nomad may still think alive.
	Departed []string `json:"departed,omitempty"`
	// Doubted members have gone silent, and must answer roll call number Roll to stay.
	Doubted []string `json:"doubted,omitempty"`
	Roll    uint64   `json:"roll,omitempty"`
	// Skip is how many generation numbers to leave out, as a lost record may have used them.
	Skip uint64 `json:"skip,omitempty"`
	// Unconfirmed marks a record that was written where Consul had none, or an older one. Some
	// member may remember a later one.
	Unconfirmed bool `json:"unconfirmed,omitempty"`

	// Pins holds what was resolved once for the whole run, such as an image's digest. The first release
	// drops it, and the members then put it back.
	Pins map[string]string `json:"pins,omitempty"`

	// Handover is set only while a run with training state is forming.
	Handover Handover `json:"handover,omitzero"`

	Streak Streak `json:"streak,omitzero"`
	Bans   []Ban  `json:"bans,omitempty"`

	// The times are for people and for the expiry of bans. No order of events depends on them.
	Began time.Time `json:"began"`
	Ended time.Time `json:"ended,omitzero"`
	// Trained sums the generations that are over.
	Trained time.Duration `json:"trained_ns,omitempty"`
	// Causes counts the generations that ended, by cause.
	Causes map[Cause]int `json:"causes,omitempty"`
	// History holds the latest generations, oldest first.
	History []Period `json:"history,omitempty"`
	// Previous is how the run before this one ended, for a member that missed it.
	Previous *Ending `json:"previous,omitempty"`

	Unknown format.Unknown `json:"-"`
}

// Phase is where a run stands.
type Phase string

// The phases. A run alternates between the first two, and ends in one of the others.
const (
	Forming   Phase = "forming"
	Running   Phase = "running"
	Succeeded Phase = "succeeded"
	Failed    Phase = "failed"
)

// Over reports whether the run has ended.
func (p Phase) Over() bool { return p == Succeeded || p == Failed }

// Role is the size that one role runs with.
type Role struct {
	Name string `json:"name"`
	// NP is in force. It is Spec unless an operator edited the role's np key.
	NP NP `json:"np"`
	// Spec comes from the jobspec's np, or else from the groups' counts.
	Spec NP  `json:"spec"`
	Step int `json:"np_step"`
	// Key is the name of the role's np key under the job's prefix.
	Key string `json:"key"`
	// Rejected says why the text in that key is being ignored.
	Rejected string `json:"rejected,omitempty"`

	Unknown format.Unknown `json:"-"`
}

// Cause is the kind of event that ended a generation.
type Cause string

// The causes. Only a failure or a hang costs a restart.
const (
	CauseFailure   Cause = "failure"
	CauseHang      Cause = "hang"
	CauseRequested Cause = "requested"
	CauseLost      Cause = "lost"
	CauseLeft      Cause = "left"
	CauseResize    Cause = "resize"
)

// Planned reports whether the generation is still whole, so that its workers can checkpoint.
func (c Cause) Planned() bool { return c == CauseLeft || c == CauseResize }

// Incident is the end of a generation.
type Incident struct {
	Cause  Cause  `json:"cause"`
	Reason string `json:"reason"`
	// Lost members count as newcomers if they come back.
	Lost []string `json:"lost,omitempty"`
	// Interrupted marks a member that is leaving without Nomad's asking. The workers stop as for a
	// planned change, and then it counts as lost.
	Interrupted bool `json:"interrupted,omitempty"`
	// Judged is set once every member has stopped and the budget was charged, or not.
	Judged bool `json:"judged,omitempty"`
	// Backoff is how long after the incident the next generation may form.
	Backoff time.Duration `json:"backoff_ns,omitempty"`

	Unknown format.Unknown `json:"-"`
}

// Period is one generation in a run's history.
type Period struct {
	Generation uint64    `json:"generation"`
	Members    int       `json:"members"`
	Workers    int       `json:"workers"`
	Began      time.Time `json:"began"`
	Ended      time.Time `json:"ended,omitzero"`
	// Cause is empty for the first generation. With Reason, it says why this one formed.
	Cause  Cause  `json:"cause,omitempty"`
	Reason string `json:"reason"`
	// Downtime is the time from the end of the generation before to the start of this one.
	Downtime time.Duration `json:"downtime_ns,omitempty"`

	Unknown format.Unknown `json:"-"`
}

// Contact is where to reach a member's beacon.
type Contact struct {
	Member string `json:"member"`
	Beacon string `json:"beacon,omitempty"`

	Unknown format.Unknown `json:"-"`
}

// Streak counts the first causes in a row that came from one allocation.
type Streak struct {
	Alloc string `json:"alloc"`
	Count int    `json:"count"`

	Unknown format.Unknown `json:"-"`
}

// Ban keeps an allocation, or just one start of its task, out of generations.
type Ban struct {
	Alloc  string    `json:"alloc,omitempty"`
	Member string    `json:"member,omitempty"`
	Until  time.Time `json:"until"`
	// Eject makes the task fail, so that Nomad restarts or moves it. Otherwise it waits as a spare.
	Eject  bool   `json:"eject,omitempty"`
	Reason string `json:"reason"`
	Code   Code   `json:"code,omitempty"`

	Unknown format.Unknown `json:"-"`
}

// Covers reports whether the ban applies to a member.
func (b Ban) Covers(p *Profile) bool {
	return b.Member == p.ID || (b.Alloc != "" && b.Alloc == p.Alloc)
}

// Ending is how a run ended.
type Ending struct {
	Run    string `json:"run"`
	Phase  Phase  `json:"phase"`
	Result string `json:"result"`

	Unknown format.Unknown `json:"-"`
}

// TimeTraining returns how long the run's workers have been running, up to now.
func (r *Run) TimeTraining(now time.Time) time.Duration {
	if r.Phase != Running || len(r.History) == 0 {
		return r.Trained
	}
	return r.Trained + max(now.Sub(r.History[len(r.History)-1].Began), 0)
}

// Supersedes reports whether r is a later state than the stored one, which happens when Consul
// has lost writes or a read is stale.
func (r *Run) Supersedes(stored *Run) bool {
	if r.ID != stored.ID {
		// A member that finds no record opens a run, even if Consul has only lost the real one.
		openedForLackOfRecord := stored.Previous == nil && stored.Generation.Number == 0
		return (r.Previous != nil && r.Previous.Run == stored.ID) ||
			(openedForLackOfRecord && r.Generation.Number > 0 && r.Job.CreateIndex == stored.Job.CreateIndex)
	}
	if stored.Phase.Over() || r.Phase.Over() {
		return !stored.Phase.Over()
	}
	if r.Generation.Number != stored.Generation.Number {
		return r.Generation.Number > stored.Generation.Number
	}
	if r.Phase == Running && stored.Phase == Running {
		// While a generation runs, the budget can only be refilled.
		return r.Restarts < stored.Restarts
	}
	return r.Stage() > stored.Stage()
}

// Check reports what is wrong with a record that decoded but cannot be acted on.
func (r *Run) Check() error {
	switch {
	case r.ID == "":
		return errors.New("it has no id")
	case r.Phase != Forming && r.Phase != Running && !r.Phase.Over():
		return fmt.Errorf("its phase %q is unknown", r.Phase)
	case (r.Generation.Number == 0) != (len(r.Generation.Seats) == 0),
		r.Phase == Running && r.Generation.Number == 0:
		return errors.New("its generation has no number or no members")
	case r.Phase == Forming && r.Generation.Number > 0 && r.Incident == nil:
		return errors.New("its generation ended without an incident")
	}
	for i := range r.Generation.Seats {
		if seat := &r.Generation.Seats[i]; seat.Workers < 1 || seat.Workers > MaxWorkersPerMember {
			return fmt.Errorf("node rank %d has %d workers", i, seat.Workers)
		}
	}
	return r.Generation.checkState()
}

// BanOn returns the ban on a member, or nil. Only the coordinator's clock ends one.
func (r *Run) BanOn(p *Profile) *Ban {
	for i := range r.Bans {
		if r.Bans[i].Covers(p) {
			return &r.Bans[i]
		}
	}
	return nil
}
