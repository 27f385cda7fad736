package rendezvous

import (
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

const (
	// leaveNotice is how long a leaver waits for the coordinator to stop everyone together.
	leaveNotice = time.Second
	// leaveMargin is kept back from Nomad's kill_timeout, to clean up in.
	leaveMargin = 500 * time.Millisecond
)

// current reports whether the member's workers belong to the known generation.
func (t *turn) current() bool {
	return t.known != nil && t.nodeRank >= 0 && t.started == generationOf(t.known)
}

// leftBehind reports whether the run went on without the member's workers.
func (t *turn) leftBehind() bool {
	if !t.current() {
		// A leaver's workers are left to finish only if no generation of their own run followed.
		return !t.leaving() || t.started.run == t.known.ID
	}
	return t.known.Incident != nil && slices.Contains(t.known.Incident.Lost, t.self.ID)
}

// steerWorkers starts and stops the member's own workers to match the known record.
func (t *turn) steerWorkers() {
	if t.leaving() && t.leaveSeen.IsZero() {
		t.leaveSeen = t.now
	}
	wanted := t.known != nil && t.known.Phase == run.Running && t.nodeRank >= 0
	if !wanted || !t.current() {
		if t.stopSeen.IsZero() {
			t.stopSeen = t.now
		}
	}
	switch {
	case t.Workers.Running:
		t.do.Stop = t.stopOrder()
	case wanted && !t.current() && !t.leaving():
		t.started, t.stopSeen = generationOf(t.known), time.Time{}
		t.do.Start = &t.known.Generation
		t.Workers = run.Workers{Running: true, Warming: t.Workers.Warming, Preload: t.Workers.Preload}
	}
}

// stopOrder returns how the running workers should end, or nil if they should go on.
func (t *turn) stopOrder() *run.Stop {
	policy, record := &t.self.Policy, t.known
	stop := run.Stop{Grace: policy.StopGrace}
	switch {
	case t.leftBehind():
		// Given time, these workers could overwrite a newer checkpoint.
		stop.Grace = 0
	case !t.current():
		// The job was run again while this member was still checkpointing.
	case record.Phase == run.Running:
		if !t.leaving() || !t.reached(t.leaveSeen.Add(min(leaveNotice, t.LeaveBy.Sub(t.leaveSeen)/4))) {
			return nil
		}
	case record.Incident != nil && !record.Incident.Cause.Planned():
		stop = run.Stop{Grace: min(policy.FailureGrace, policy.StopGrace), Failed: true, Hung: record.Incident.Cause == run.CauseHang}
	}
	if t.leaving() {
		stop.Grace = max(min(stop.Grace, t.LeaveBy.Sub(t.now)-leaveMargin), 0)
	}
	return &stop
}

// report works out what the member's own key should say.
func (t *turn) report() {
	own := &t.do.Publish
	own.Running, own.Leaving = t.Workers.Running, t.leaving()
	record := t.known
	if record == nil {
		return
	}
	if slices.Contains(record.Doubted, t.self.ID) {
		t.answered = record.Roll
	}
	own.Answered = t.answered
	if !t.belongs() {
		return
	}
	own.Run, own.Warming, own.Preload = record.ID, t.Workers.Warming, t.Workers.Preload
	if !own.Running && (record.Phase != run.Running || t.nodeRank < 0) {
		own.ReadyFor, own.Ports = record.Generation.Number+1, t.Workers.Ports
	}
	if !t.current() {
		return
	}
	own.Started, own.Succeeded = t.started.number, t.Workers.Succeeded
	if record.Phase == run.Running {
		own.Quiet, own.Starting = t.Workers.Quiet, t.Workers.Quiet && t.Workers.Starting
		own.Stalled, own.Saving, own.Awaiting = t.Workers.Stalled, t.Workers.Saving, t.Workers.Awaiting
	}
	if t.Workers.Failure != nil {
		own.Failure = t.evidence(*t.Workers.Failure)
	}
}

// evidence makes a local failure fit to compare with those of other members.
func (t *turn) evidence(f run.Failure) *run.Failure {
	f.Generation = t.started.number
	f.Member, f.Alloc, f.Task, f.Node = t.self.ID, t.self.Alloc, t.self.Task, t.self.Node
	if !t.stopSeen.IsZero() {
		f.Lead = t.stopSeen.Sub(f.At)
	}
	f.At = time.Time{}
	return &f
}
