package rendezvous

import (
	"fmt"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// waitWorthAnEvent keeps short waits out of the task's events, of which Nomad keeps only ten.
const waitWorthAnEvent = 3 * time.Second

// announced is what the member has already put in an event.
type announced struct {
	generation      generationID
	wait            generationID
	outage          bool
	failureInOutage bool
	leave           bool
	leftBehind      generationID
	badKeys         []string
}

// describe says what the member is doing, and announces what is new.
func (s *step) describe() {
	s.do.Status = s.status()
	s.announceOutage()
	s.announceBadKeys()
	if s.leaving() && !s.announced.leave {
		s.announced.leave = true
		allowed := s.LeaveBy.Sub(s.now).Round(100 * time.Millisecond)
		if s.Workers.Running && allowed < s.self.Policy.StopGrace {
			s.announce("kill_timeout cuts stop_grace = %s short, to %s; raise it, and the client's max_kill_timeout",
				s.self.Policy.StopGrace, allowed)
		}
	}
	if s.do.Stop != nil && s.leftBehind() && s.announced.leftBehind != s.started {
		s.announced.leftBehind = s.started
		s.announce("The run went on without this member, so its workers of generation %d are killed", s.started.number)
	}
	if !s.inRun() || s.leaving() {
		return
	}
	record := s.known
	if record.Phase == run.Running && s.announced.generation != generationOf(record) && (s.nodeRank < 0 || s.workersCurrent()) &&
		!s.Workers.Preparing.Active() {
		s.announced.generation = generationOf(record)
		s.announceGeneration()
	}
	if record.Short && s.announced.wait != generationOf(record) && s.dueOrWake(s.knownSince.Add(waitWorthAnEvent)) {
		s.announced.wait = generationOf(record)
		s.announce("%s", s.do.Status.Sentence)
	}
}

func (s *step) announce(format string, args ...any) {
	s.do.Events = append(s.do.Events, fmt.Sprintf(format, args...))
}

func (s *step) announceGeneration() {
	generation := &s.known.Generation
	why := generation.Reason
	if history := s.known.History; len(history) > 1 {
		if cause := s.known.LastFailure; cause != nil && cause.Generation == history[len(history)-2].Generation {
			why += lastLines(cause)
		}
	}
	place := fmt.Sprintf("a spare beside %s", run.Count(len(generation.Seats), "member"))
	if s.nodeRank >= 0 {
		place = s.place()
	}
	s.announce("Generation %d: %s: %s", generation.Number, place, why)
}

func (s *step) place() string {
	generation := &s.known.Generation
	first := generation.FirstRank(s.nodeRank)
	return fmt.Sprintf("node rank %d of %d, ranks %d-%d of %d",
		s.nodeRank, len(generation.Seats), first, first+s.self.Workers-1, generation.WorldSize())
}

func (s *step) announceOutage() {
	switch {
	case s.storeError == "":
		if s.announced.outage {
			s.announce("Consul is back")
		}
		s.announced.outage, s.announced.failureInOutage = false, false
	case s.do.Publish.Failure != nil && s.known.Phase == run.Running && !s.announced.failureInOutage:
		s.announced.outage, s.announced.failureInOutage = true, true
		s.announce("%s", s.do.Status.Sentence)
	case !s.announced.outage && s.dueOrWake(s.storeErrorSince.Add(s.self.Policy.Lease)):
		s.announced.outage = true
		if s.Workers.Running {
			s.announce("Running workers go on, but nothing can change while %s", s.storeError)
		} else {
			s.announce("Nothing can change while %s", s.storeError)
		}
	}
}

// announceBadKeys reports each bad key in Consul once.
func (s *step) announceBadKeys() {
	var badKeys []string
	if s.inRun() {
		for _, role := range s.known.Roles {
			if role.Rejected != "" {
				badKeys = append(badKeys, role.Rejected)
			}
		}
	}
	if s.Store != nil {
		if s.Store.Damaged != "" {
			badKeys = append(badKeys, "The run record in Consul cannot be read: "+s.Store.Damaged)
		}
		for _, reason := range s.Store.Unreadable[:min(len(s.Store.Unreadable), 3)] {
			badKeys = append(badKeys, "A member record in Consul is ignored: "+reason)
		}
	}
	for _, badKey := range badKeys {
		if !slices.Contains(s.announced.badKeys, badKey) {
			s.announce("%s", badKey)
		}
	}
	s.announced.badKeys = badKeys
}

func (s *step) status() run.Status {
	status := run.Status{Activity: run.Waiting, NodeRank: -1}
	if !s.inRun() {
		status.Sentence = "Waiting to join a run"
		if s.storeError != "" {
			status.Sentence += ": " + s.storeError
		}
		return status
	}
	record := s.known
	status.Generation, status.Members = record.Generation.Number, len(record.Generation.Seats)
	if record.Phase == run.Running && s.workersCurrent() {
		status.NodeRank, status.FirstRank = s.nodeRank, record.Generation.FirstRank(s.nodeRank)
	}
	status.Activity, status.Sentence = s.activity()
	for _, role := range record.Roles {
		if role.Rejected != "" {
			status.Sentence += "; " + role.Rejected
		}
	}
	return status
}

func (s *step) activity() (run.Activity, string) {
	record, own := s.known, &s.do.Publish
	generation := "generation " + number(record.Generation.Number)
	switch {
	case s.do.Stop != nil && s.leaving():
		return run.Stopping, "Stopping its workers: Nomad is stopping this task"
	case s.do.Stop != nil && record.Incident != nil:
		return run.Stopping, "Stopping its workers: " + record.Incident.Reason
	case s.do.Stop != nil:
		return run.Stopping, "Stopping its workers: their generation is over"
	case record.Phase.Over():
		return run.Finished, fmt.Sprintf("The run %s: %s", record.Phase, record.Result)
	case own.Preparing.Active():
		return run.Waiting, "Preparing: " + own.Preparing.Step
	case record.Phase == run.Forming:
		return run.Waiting, s.waitSentence()
	case s.nodeRank < 0:
		if ban := record.BanOn(s.self); ban != nil {
			return run.Spare, fmt.Sprintf("Set aside in %s: %s", generation, ban.Reason)
		}
		return run.Spare, fmt.Sprintf("A spare beside the %s of %s", run.Count(len(record.Generation.Seats), "member"), generation)
	case own.Succeeded:
		return run.Finished, "Its workers exited 0; waiting for the rest of " + generation
	case own.Failure != nil && s.storeError != "":
		return run.Waiting, fmt.Sprintf("Waiting to recover from: %s; %s", own.Failure, s.storeError)
	case own.Failure != nil:
		return run.Waiting, fmt.Sprintf("Waiting to recover from: %s", own.Failure)
	case own.Awaiting != "":
		return run.Waiting, fmt.Sprintf("Waiting in %s for the server at %s to listen", generation, own.Awaiting)
	}
	return run.Training, fmt.Sprintf("Training in %s as %s", generation, s.place())
}

func (s *step) waitSentence() string {
	record := s.known
	text := "Waiting for the next generation"
	switch {
	case s.storeError != "":
		text = "Waiting: " + s.storeError
	case record.Short:
		text = "Waiting with " + record.Waiting
	case record.Waiting != "":
		text = "Waiting for " + record.Waiting
	}
	if record.Incident != nil {
		text += ", after: " + record.Incident.Reason
	}
	return text
}
