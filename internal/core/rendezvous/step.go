package rendezvous

import (
	"fmt"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// overslept is how late a step must be for the member to count as having been frozen.
const overslept = 2 * time.Second

// State is a member's memory. Step returns a new one and leaves the old one usable.
type State struct {
	self *run.Profile
	// slots are the job's groups as they were when the task started.
	slots []run.Slot
	born  time.Time

	// known is the most advanced run record seen, and knownSince when it reached its phase.
	known      *run.Run
	knownSince time.Time
	// joined is the last run that the member saw before it ended.
	joined string

	// started is the generation that the workers belong to.
	started generationID
	// stopSeen is when the member learnt that this generation was over.
	stopSeen  time.Time
	leaveSeen time.Time
	answered  uint64
	// listening and wake are from the last Actions.
	listening []run.Contact
	wake      time.Time
	// wroteUnheard is when the coordinator last wrote the record while its beacon was silent.
	wroteUnheard time.Time

	// blindSince is when Consul's record became unusable, and zero while it is usable.
	blindSince time.Time
	trouble    trouble
	told       told
	desk       desk
}

type generationID struct {
	run    string
	number uint64
}

func generationOf(r *run.Run) generationID { return generationID{r.ID, r.Generation.Number} }

// NewState returns the memory of a member that has just started.
func NewState(self run.Profile, slots []run.Slot, now time.Time) State {
	return State{self: &self, slots: slots, born: now}
}

// Run returns the most advanced run record that the member has seen, or nil. It must not be changed.
func (s State) Run() *run.Run { return s.known }

// turn is one call of Step.
type turn struct {
	State
	Observed
	now time.Time
	do  Actions
	// blind says why the stored record cannot be acted on, and is empty if it can.
	blind string
	// nodeRank is the member's seat in the known generation, or -1.
	nodeRank int
}

// Step decides what a member should do, given what it remembers and what it sees.
func Step(s State, seen Observed, now time.Time) (State, Actions) {
	t := turn{State: s, Observed: seen, now: now, nodeRank: -1}
	if !t.wake.IsZero() && now.Sub(t.wake) > overslept {
		// What it sees may be as old as its sleep, so no deadline may have run out meanwhile.
		t.desk = desk{}
	}
	t.learn()
	t.steerWorkers()
	t.report()
	t.considerExit()
	if t.do.Exit == nil {
		t.tendRecord()
	}
	t.noteTrouble()
	t.describe()
	t.listening, t.wake = t.do.Listen, t.do.Wake
	return t.State, t.do
}

// reached reports whether a deadline has passed, and asks to be woken for it if not.
func (t *turn) reached(deadline time.Time) bool {
	if !t.now.Before(deadline) {
		return true
	}
	if t.do.Wake.IsZero() || deadline.Before(t.do.Wake) {
		t.do.Wake = deadline
	}
	return false
}

// learn takes in the stored record, unless the member knows a later one.
func (t *turn) learn() {
	t.blind = t.blindness()
	if t.Store != nil && t.Store.Run != nil && (t.known == nil || !t.known.Supersedes(t.Store.Run)) {
		stored := t.Store.Run
		if t.known == nil || generationOf(t.known) != generationOf(stored) || t.known.Phase != stored.Phase {
			t.knownSince = t.now
		}
		if stored != t.known && t.Links[stored.Coordinator.Member].Silent {
			t.wroteUnheard = t.now
		}
		t.known = stored
	}
	if t.known == nil {
		return
	}
	if !t.known.Phase.Over() && t.sameJob() {
		t.joined = t.known.ID
	}
	if !t.Links[t.known.Coordinator.Member].Silent {
		t.wroteUnheard = time.Time{}
	}
	t.nodeRank = t.known.Generation.NodeRank(t.self.ID)
}

func (t *turn) blindness() string {
	reason := ""
	switch {
	case t.Outage != "":
		reason = "Consul cannot be reached: " + t.Outage
	case t.Store == nil:
		reason = "Consul has not answered yet"
	case t.Store.Newer:
		reason = "the run record in Consul cannot be read: " + t.Store.Damaged
	default:
		t.blindSince = time.Time{}
		return ""
	}
	if t.blindSince.IsZero() {
		t.blindSince = t.now
	}
	// A record of a later release that nobody holds is what some finished run left behind.
	if t.Outage == "" && t.Store != nil && !t.Store.Held && t.reached(t.blindSince.Add(2*t.self.Policy.Lease)) {
		return ""
	}
	return reason
}

// sameJob is false for a run of a job that was purged, and another registered under its name.
func (t *turn) sameJob() bool { return t.known.Job.CreateIndex == t.self.Job.CreateIndex }

// belongs reports whether the known run is this member's own.
func (t *turn) belongs() bool {
	switch {
	case t.known == nil || !t.sameJob():
		return false
	case !t.known.Phase.Over() || t.nodeRank >= 0:
		return true
	case t.self.Job.Service && t.joined != t.known.ID:
		return false
	}
	return t.self.Job.Version <= t.known.Job.Version
}

func (t *turn) leaving() bool { return !t.LeaveBy.IsZero() }

// considerExit ends the member when its part is over and its workers are gone.
func (t *turn) considerExit() {
	if t.Workers.Broken != "" {
		t.do.Exit = &run.Exit{Code: 1, Message: t.Workers.Broken}
		return
	}
	if t.Workers.Running || t.do.Start != nil {
		return
	}
	record := t.known
	switch {
	case t.leaving():
		t.do.Exit = &run.Exit{KeepRecord: t.do.Publish.Succeeded && record.Phase == run.Running}
	case record == nil:
		if t.blind != "" && t.reached(t.born.Add(t.self.Policy.JoinTimeout)) {
			t.do.Exit = &run.Exit{Code: 1, Message: fmt.Sprintf("Gave up after join_timeout = %s: %s", t.self.Policy.JoinTimeout, t.blind)}
		}
	case record.Previous != nil && record.Previous.Phase.Over() && record.Previous.Run == t.started.run:
		t.do.Exit = exitFor(*record.Previous, 1)
	case !t.belongs():
	case record.Phase.Over():
		t.do.Exit = exitFor(run.Ending{Run: record.ID, Phase: record.Phase, Result: record.Result}, record.ExitCode)
		if cause := record.LastFailure; record.Phase == run.Failed && cause != nil && cause.Generation == record.Generation.Number {
			t.do.Exit.Message += lastLines(cause)
			t.do.Exit.OutOfMem = cause.OutOfMem && cause.Member == t.self.ID
		}
	default:
		if ban := record.BanOn(t.self); ban != nil && ban.Eject {
			t.do.Exit = &run.Exit{Code: 1, Message: "This task fails so that Nomad replaces it: " + ban.Reason}
		}
	}
}

func exitFor(end run.Ending, failureCode int) *run.Exit {
	if end.Phase == run.Succeeded {
		return &run.Exit{Message: "The run succeeded: " + end.Result}
	}
	return &run.Exit{Code: max(failureCode, 1), Message: "The run failed: " + end.Result}
}
