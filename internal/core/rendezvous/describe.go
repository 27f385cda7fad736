package rendezvous

import (
	"fmt"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// waitWorthAnEvent keeps short waits out of the task's events, of which Nomad keeps only ten.
const waitWorthAnEvent = 3 * time.Second

// told is what the member has already put in an event.
type told struct {
	generation generationID
	wait       generationID
	blind      bool
	blindFault bool
	leave      bool
	stale      generationID
	complaints []string
}

// describe says what the member is doing, and announces what is new.
func (t *turn) describe() {
	t.do.Status = t.status()
	t.announceOutage()
	t.announceComplaints()
	if t.leaving() && !t.told.leave {
		t.told.leave = true
		if allowed := t.LeaveBy.Sub(t.now).Round(100 * time.Millisecond); t.Workers.Running && allowed < t.self.Policy.StopGrace {
			t.announce("kill_timeout cuts stop_grace = %s short, to %s; raise it, and the client's max_kill_timeout", t.self.Policy.StopGrace, allowed)
		}
	}
	if t.do.Stop != nil && t.leftBehind() && t.told.stale != t.started {
		t.told.stale = t.started
		t.announce("The run went on without this member, so its workers of generation %d are killed", t.started.number)
	}
	if !t.belongs() || t.leaving() {
		return
	}
	record := t.known
	if record.Phase == run.Running && t.told.generation != generationOf(record) && (t.nodeRank < 0 || t.current()) {
		t.told.generation = generationOf(record)
		t.announceGeneration()
	}
	if record.Short && t.told.wait != generationOf(record) && t.reached(t.knownSince.Add(waitWorthAnEvent)) {
		t.told.wait = generationOf(record)
		t.announce("%s", t.do.Status.Sentence)
	}
}

func (t *turn) announce(format string, args ...any) {
	t.do.Events = append(t.do.Events, fmt.Sprintf(format, args...))
}

func (t *turn) announceGeneration() {
	generation := &t.known.Generation
	why := generation.Reason
	if history := t.known.History; len(history) > 1 {
		if cause := t.known.LastFailure; cause != nil && cause.Generation == history[len(history)-2].Generation {
			why += lastLines(cause)
		}
	}
	place := fmt.Sprintf("a spare beside %s", run.Count(len(generation.Seats), "member"))
	if t.nodeRank >= 0 {
		place = t.place()
	}
	t.announce("Generation %d: %s: %s", generation.Number, place, why)
}

func (t *turn) place() string {
	generation := &t.known.Generation
	first := generation.FirstRank(t.nodeRank)
	return fmt.Sprintf("node rank %d of %d, ranks %d-%d of %d",
		t.nodeRank, len(generation.Seats), first, first+t.self.Workers-1, generation.WorldSize())
}

func (t *turn) announceOutage() {
	switch {
	case t.blind == "":
		if t.told.blind {
			t.announce("Consul is back")
		}
		t.told.blind, t.told.blindFault = false, false
	case t.do.Publish.Failure != nil && t.known.Phase == run.Running && !t.told.blindFault:
		t.told.blind, t.told.blindFault = true, true
		t.announce("%s", t.do.Status.Sentence)
	case !t.told.blind && t.reached(t.blindSince.Add(t.self.Policy.Lease)):
		t.told.blind = true
		if t.Workers.Running {
			t.announce("Running workers go on, but nothing can change while %s", t.blind)
		} else {
			t.announce("Nothing can change while %s", t.blind)
		}
	}
}

// announceComplaints reports each bad key in Consul once.
func (t *turn) announceComplaints() {
	var complaints []string
	if t.belongs() {
		for _, role := range t.known.Roles {
			if role.Rejected != "" {
				complaints = append(complaints, role.Rejected)
			}
		}
	}
	if t.Store != nil {
		if t.Store.Damaged != "" {
			complaints = append(complaints, "The run record in Consul cannot be read: "+t.Store.Damaged)
		}
		for _, reason := range t.Store.Unreadable[:min(len(t.Store.Unreadable), 3)] {
			complaints = append(complaints, "A member record in Consul is ignored: "+reason)
		}
	}
	for _, complaint := range complaints {
		if !slices.Contains(t.told.complaints, complaint) {
			t.announce("%s", complaint)
		}
	}
	t.told.complaints = complaints
}

func (t *turn) status() run.Status {
	status := run.Status{Activity: run.Waiting, NodeRank: -1}
	if !t.belongs() {
		status.Sentence = "Waiting to join a run"
		if t.blind != "" {
			status.Sentence += ": " + t.blind
		}
		return status
	}
	record := t.known
	status.Generation, status.Members = record.Generation.Number, len(record.Generation.Seats)
	if record.Phase == run.Running && t.current() {
		status.NodeRank, status.FirstRank = t.nodeRank, record.Generation.FirstRank(t.nodeRank)
	}
	status.Activity, status.Sentence = t.doing()
	for _, role := range record.Roles {
		if role.Rejected != "" {
			status.Sentence += "; " + role.Rejected
		}
	}
	return status
}

func (t *turn) doing() (run.Activity, string) {
	record, own := t.known, &t.do.Publish
	generation := "generation " + number(record.Generation.Number)
	switch {
	case t.do.Stop != nil && t.leaving():
		return run.Stopping, "Stopping its workers: Nomad is stopping this task"
	case t.do.Stop != nil && record.Incident != nil:
		return run.Stopping, "Stopping its workers: " + record.Incident.Reason
	case t.do.Stop != nil:
		return run.Stopping, "Stopping its workers: their generation is over"
	case record.Phase.Over():
		return run.Finished, fmt.Sprintf("The run %s: %s", record.Phase, record.Result)
	case record.Phase == run.Forming:
		return run.Waiting, t.waitSentence()
	case t.nodeRank < 0:
		if ban := record.BanOn(t.self); ban != nil {
			return run.Spare, fmt.Sprintf("Set aside in %s: %s", generation, ban.Reason)
		}
		return run.Spare, fmt.Sprintf("A spare beside the %s of %s", run.Count(len(record.Generation.Seats), "member"), generation)
	case own.Succeeded:
		return run.Finished, "Its workers exited 0; waiting for the rest of " + generation
	case own.Failure != nil && t.blind != "":
		return run.Waiting, fmt.Sprintf("Waiting to recover from: %s; %s", own.Failure, t.blind)
	case own.Failure != nil:
		return run.Waiting, fmt.Sprintf("Waiting to recover from: %s", own.Failure)
	case own.Awaiting != "":
		return run.Waiting, fmt.Sprintf("Waiting in %s for the server at %s to listen", generation, own.Awaiting)
	}
	return run.Training, fmt.Sprintf("Training in %s as %s", generation, t.place())
}

func (t *turn) waitSentence() string {
	run := t.known
	text := "Waiting for the next generation"
	switch {
	case t.blind != "":
		text = "Waiting: " + t.blind
	case run.Short:
		text = "Waiting with " + run.Waiting
	case run.Waiting != "":
		text = "Waiting for " + run.Waiting
	}
	if run.Incident != nil {
		text += ", after: " + run.Incident.Reason
	}
	return text
}
