package rendezvous

import (
	"fmt"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// frozenAfter is how late a step must be for the member to count as having been frozen.
const frozenAfter = 2 * time.Second

// State is a member's memory. Step returns a new one and leaves the old one usable.
type State struct {
	self *run.Profile
	// slots are the job's groups as they were when the task started.
	slots     []run.Slot
	startedAt time.Time
	// private stands in for Consul in a member of a fixed generation, and is nil in any other.
	private *run.Snapshot

	// known is the most advanced run record seen, and knownSince when it reached its phase.
	known      *run.Run
	knownSince time.Time
	// knownIndex is the index that Consul had for it.
	knownIndex uint64
	// joined is the last run that the member saw before it ended.
	joined string

	// started is the generation that the workers belong to.
	started generationID
	// stopSeen is when the member learnt that this generation was over.
	stopSeen  time.Time
	leaveSeen time.Time
	answered  uint64
	// uncoordinatedSince is when a leaver with state last found the run without a coordinator.
	uncoordinatedSince time.Time
	// listening and lastWake are from the last Actions.
	listening []run.Contact
	lastWake  time.Time
	// silentWriteAt is when the coordinator last wrote the record while its beacon was silent.
	silentWriteAt time.Time

	// storeErrorSince is when Consul's record became unusable, and zero while it is usable.
	storeErrorSince time.Time
	outage          outage
	announced       announced
	timers          coordinatorTimers
}

type generationID struct {
	run    string
	number uint64
}

func generationOf(r *run.Run) generationID { return generationID{r.ID, r.Generation.Number} }

// NewState returns the memory of a member that has just started.
func NewState(self run.Profile, slots []run.Slot, now time.Time) State {
	return State{self: &self, slots: slots, startedAt: now}
}

// Run returns the most advanced run record that the member has seen, or nil. It must not be changed.
func (s State) Run() *run.Run { return s.known }

// step is one call of Step: what a member decides for itself.
type step struct {
	State
	Observed
	*clock
	do Actions
	// storeError says why the stored record cannot be acted on, and is empty if it can.
	storeError string
	// storeBehind is true when Consul has an older record than the known one, or none.
	storeBehind bool
	// nodeRank is the member's seat in the known generation, or -1.
	nodeRank int
	// pinsConflict is true if the member was prepared with other pins than the run has.
	pinsConflict bool
}

// Step decides what a member should do, given what it remembers and what it sees.
func Step(state State, seen Observed, now time.Time) (State, Actions) {
	s := step{State: state, Observed: seen, clock: &clock{now: now}, nodeRank: -1}
	if s.fixed() {
		s.Store = s.private
	}
	if !s.lastWake.IsZero() && now.Sub(s.lastWake) > frozenAfter {
		// What a frozen member sees may be stale, so no deadline may have run out meanwhile.
		s.timers = coordinatorTimers{}
	}
	s.readRecord()
	s.steerWorkers()
	s.report()
	s.considerExit()
	s.keepState()
	if s.do.Exit == nil {
		s.electOrCoordinate()
	}
	if s.fixed() {
		s.writePrivately()
	}
	s.reportOutage()
	s.describe()
	s.do.Wake = s.wake
	s.listening, s.lastWake = s.do.Listen, s.wake
	return s.State, s.do
}

// readRecord takes in the stored record, unless the member knows a later one.
func (s *step) readRecord() {
	s.storeError = s.checkStore()
	s.storeBehind = s.Store == nil || s.Store.Run == nil || (s.known != nil && s.known.Supersedes(s.Store.Run))
	if !s.storeBehind {
		stored := s.Store.Run
		if s.known == nil || generationOf(s.known) != generationOf(stored) || s.known.Phase != stored.Phase {
			s.knownSince = s.now
		}
		if s.Store.Index != s.knownIndex && s.Links[stored.Coordinator.Member].Silent {
			s.silentWriteAt = s.now
		}
		s.known, s.knownIndex = stored, s.Store.Index
	}
	if s.known == nil {
		return
	}
	if !s.known.Phase.Over() && s.sameJob() {
		s.joined = s.known.ID
	}
	if !s.Links[s.known.Coordinator.Member].Silent {
		s.silentWriteAt = time.Time{}
	}
	s.nodeRank = s.known.Generation.NodeRank(s.self.ID)
}

// checkStore says why the stored record cannot be acted on, if so.
func (s *step) checkStore() string {
	reason := ""
	switch {
	case s.Outage != "":
		reason = "Consul cannot be reached: " + s.Outage
	case s.Store == nil:
		reason = "Consul has not answered yet"
	case s.Store.Newer:
		reason = "the run record in Consul cannot be read: " + s.Store.Damaged
	default:
		s.storeErrorSince = time.Time{}
		return ""
	}
	if s.storeErrorSince.IsZero() {
		s.storeErrorSince = s.now
	}
	// A record of a later release that nobody holds is what some finished run left behind.
	if s.Outage == "" && s.Store != nil && !s.Store.Held && s.dueOrWake(s.storeErrorSince.Add(2*s.self.Policy.Lease)) {
		return ""
	}
	return reason
}

// sameJob is false for a run of a job that was purged, and another registered under its name.
func (s *step) sameJob() bool { return s.known.Job.CreateIndex == s.self.Job.CreateIndex }

// inRun reports whether the known run is this member's own.
func (s *step) inRun() bool {
	switch {
	case s.known == nil || !s.sameJob():
		return false
	case !s.known.Phase.Over() || s.nodeRank >= 0:
		return true
	case s.self.Job.Service && s.joined != s.known.ID:
		return false
	}
	return s.self.Job.Version <= s.known.Job.Version
}

func (s *step) leaving() bool { return !s.LeaveBy.IsZero() }

// considerExit ends the member when its part is over and its workers are gone.
func (s *step) considerExit() {
	if s.Workers.Broken != "" {
		s.do.Exit = &run.Exit{Code: 1, Message: s.Workers.Broken}
		if s.Workers.Preparing.Active() {
			s.do.Exit.Code = run.PrepareExitCode
		}
		return
	}
	if s.Workers.Running || s.do.Start != nil {
		return
	}
	record := s.known
	switch {
	case s.leaving() && s.Workers.Interrupted != "" && !s.do.Publish.Succeeded && (!s.inRun() || record.Phase != run.Succeeded):
		// With code 0, Nomad would take the allocation for complete, and not replace it.
		s.do.Exit = &run.Exit{Code: 1, Message: "The member is lost: its agent " + gotSignal(s.Workers.Interrupted)}
	case s.leaving():
		s.do.Exit = &run.Exit{KeepRecord: s.do.Publish.Succeeded && record.Phase == run.Running}
	case s.pinsConflict:
		s.do.Exit = &run.Exit{Code: 1, Message: "This task fails so that Nomad starts it again: a new run has another image or other packages"}
	case record == nil:
		timeout := s.self.Policy.JoinTimeout
		if s.storeError != "" && s.dueOrWake(s.startedAt.Add(timeout)) {
			s.do.Exit = &run.Exit{Code: 1, Message: fmt.Sprintf("Gave up after join_timeout = %s: %s", timeout, s.storeError)}
		}
	case record.Previous != nil && record.Previous.Phase.Over() && record.Previous.Run == s.started.run:
		s.do.Exit = exitFor(*record.Previous, 1)
	case !s.inRun():
	case record.Phase.Over():
		s.do.Exit = exitFor(run.Ending{Run: record.ID, Phase: record.Phase, Result: record.Result}, record.ExitCode)
		cause := record.LastFailure
		if record.Phase == run.Failed && cause != nil && cause.Generation == record.Generation.Number {
			s.do.Exit.Message += lastLines(cause)
			s.do.Exit.OutOfMem = cause.OutOfMem && cause.Member == s.self.ID
		}
	default:
		if ban := record.BanOn(s.self); ban != nil && ban.Eject {
			s.do.Exit = &run.Exit{Code: 1, Message: "This task fails so that Nomad replaces it: " + ban.Reason}
		}
	}
}

func exitFor(end run.Ending, failureCode int) *run.Exit {
	if end.Phase == run.Succeeded {
		return &run.Exit{Message: "The run succeeded: " + end.Result}
	}
	return &run.Exit{Code: max(failureCode, 1), Message: "The run failed: " + end.Result}
}
