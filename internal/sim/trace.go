package sim

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/rendezvous"
)

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

// tellEvent leaves each member's account of a generation to the detail, as the record tells it once.
func (w *World) tellEvent(a *agent, event string) {
	if strings.HasPrefix(event, "Generation ") {
		w.note("%s says: %s", a.self.ID, event)
	} else {
		w.tell("%s says: %s", a.self.ID, event)
	}
}

func (w *World) tellReport(a *agent, report *rendezvous.Report) {
	if w.Detail != nil {
		text, _ := json.Marshal(report)
		w.note("%s publishes %s", a.self.ID, text)
	}
}

// tellRecord says what a write changed.
func (w *World) tellRecord(before, run *rendezvous.Run) {
	if w.Story == nil {
		return
	}
	by := run.Coordinator.Member
	w.note("%s writes run %s: generation %d, %s, job %+v, doubted %v, roles %v", by, run.ID, run.Generation.Number, run.Phase, run.Job, run.Doubted, run.Roles)
	switch {
	case w.truth.runs[run.ID] == nil:
		w.tell("%s opens a new run", by)
		return
	case before == nil || before.ID != run.ID || before.Coordinator != run.Coordinator && progress(before) != progress(run):
		w.tell("%s puts the record back", by)
		return
	case before.Coordinator != run.Coordinator:
		w.tell("%s takes over as coordinator", by)
	}
	if run.Restarts < before.Restarts {
		w.tell("the budget is refilled")
	}
	switch {
	case run.Phase.Over():
		w.tell("the run %s: %s", run.Phase, run.Result)
	case run.Generation.Number != before.Generation.Number:
		w.tell("generation %d: %s restarts=%d (%s)", run.Generation.Number, ranks(&run.Generation), run.Restarts, run.Generation.Reason)
	case run.Phase != before.Phase && run.Incident != nil:
		w.tell("stop for %s: %s", run.Incident.Cause, run.Incident.Reason)
	case run.Waiting != before.Waiting && run.Waiting != "":
		w.tell("waiting: %s", run.Waiting)
	}
	for _, id := range run.Doubted {
		if !slices.Contains(before.Doubted, id) {
			w.tell("roll call for %s", id)
		}
	}
}

// ranks lists the members in node-rank order, each with the ranks of its workers.
func ranks(generation *rendezvous.Generation) string {
	var seats []string
	for i, seat := range generation.Seats {
		first := generation.FirstRank(i)
		text := fmt.Sprintf("%s=%d", seat.Member, first)
		if seat.Workers > 1 {
			text += fmt.Sprintf("-%d", first+seat.Workers-1)
		}
		seats = append(seats, text)
	}
	return strings.Join(seats, " ")
}
