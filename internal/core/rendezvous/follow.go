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

// workersCurrent reports whether the member's workers belong to the known generation.
func (s *step) workersCurrent() bool {
	return s.known != nil && s.nodeRank >= 0 && s.started == generationOf(s.known)
}

// leftBehind reports whether the run went on without the member's workers.
func (s *step) leftBehind() bool {
	if !s.workersCurrent() {
		// A leaver's workers are left to finish only if no generation of their own run followed.
		return !s.leaving() || s.started.run == s.known.ID
	}
	return s.known.Incident != nil && slices.Contains(s.known.Incident.Lost, s.self.ID)
}

// steerWorkers starts and stops the member's own workers to match the known record.
func (s *step) steerWorkers() {
	if s.leaving() && s.leaveSeen.IsZero() {
		s.leaveSeen = s.now
	}
	wanted := s.known != nil && s.known.Phase == run.Running && s.nodeRank >= 0
	if !wanted || !s.workersCurrent() {
		if s.stopSeen.IsZero() {
			s.stopSeen = s.now
		}
	}
	switch {
	case s.Workers.Running:
		s.do.Stop = s.stopOrder()
	case wanted && !s.workersCurrent() && !s.leaving() && !s.Workers.Preparing.Active():
		s.started, s.stopSeen = generationOf(s.known), time.Time{}
		s.do.Start = &s.known.Generation
		s.Workers = run.Workers{Running: true, Warming: s.Workers.Warming, Preload: s.Workers.Preload, Pins: s.Workers.Pins}
	}
}

// stopOrder returns how the running workers should end, or nil if they should go on.
func (s *step) stopOrder() *run.Stop {
	policy, record := &s.self.Policy, s.known
	stop := run.Stop{Grace: policy.StopGrace, Limit: run.StopGraceLimit}
	switch {
	case s.leftBehind():
		// Given time, these workers could overwrite a newer checkpoint.
		stop = run.Stop{}
	case !s.workersCurrent():
		// The job was run again while this member was still checkpointing.
	case record.Phase == run.Running:
		if !s.leaving() || !s.dueOrWake(s.leaveSeen.Add(min(leaveNotice, s.LeaveBy.Sub(s.leaveSeen)/4))) {
			return nil
		}
	case record.Incident != nil && !record.Incident.Cause.Planned():
		stop.Grace, stop.Limit = min(policy.FailureGrace, policy.StopGrace), ""
		stop.Failed, stop.Hung = true, record.Incident.Cause == run.CauseHang
	}
	if left := max(s.LeaveBy.Sub(s.now), leaveMargin) - leaveMargin; s.leaving() && left < stop.Grace {
		stop.Grace = left
		if stop.Limit != "" {
			stop.Limit = run.KillTimeoutLimit
		}
	}
	stop.Leaving = s.leaving() || record.Phase.Over()
	return &stop
}

// report works out what the member's own key should say.
func (s *step) report() {
	own := &s.do.Publish
	own.Running, own.Leaving, own.Interrupted = s.Workers.Running, s.leaving(), s.Workers.Interrupted
	own.Preparing, own.State = s.Workers.Preparing, s.Workers.State
	if own.Running {
		own.State = run.Holdings{Origin: own.State.Origin}
	}
	pinsAgreed, conflict := s.reportPins()
	s.pinsConflict = conflict && !own.Preparing.Active()
	record := s.known
	if record == nil {
		return
	}
	if slices.Contains(record.Doubted, s.self.ID) {
		s.answered = record.Roll
	}
	own.Answered = s.answered
	if !s.inRun() {
		return
	}
	own.Run, own.Warming, own.Preload = record.ID, s.Workers.Warming, s.Workers.Preload
	if !own.Running && !own.Preparing.Active() && pinsAgreed && (record.Phase != run.Running || s.nodeRank < 0) {
		own.ReadyFor, own.Ports = record.Generation.Number+1, s.Workers.Ports
	}
	if !s.workersCurrent() {
		return
	}
	own.Started, own.Succeeded, own.Overdue = s.started.number, s.Workers.Succeeded, s.Workers.Overdue
	if record.Phase == run.Running {
		own.Quiet, own.Starting = s.Workers.Quiet, s.Workers.Quiet && s.Workers.Starting
		own.Stalled, own.Saving, own.Awaiting = s.Workers.Stalled, s.Workers.Saving, s.Workers.Awaiting
	}
	if s.Workers.Failure != nil {
		own.Failure = s.evidence(*s.Workers.Failure)
	}
}

// evidence makes a local failure fit to compare with those of other members.
func (s *step) evidence(f run.Failure) *run.Failure {
	f.Generation = s.started.number
	f.Member, f.Alloc, f.Task, f.Node = s.self.ID, s.self.Alloc, s.self.Task, s.self.Node
	if !s.stopSeen.IsZero() {
		f.Lead = s.stopSeen.Sub(f.At)
	}
	f.At = time.Time{}
	return &f
}
