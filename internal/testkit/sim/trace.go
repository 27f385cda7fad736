package sim

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/core/run"
)

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

// logEvent leaves each member's account of a generation to the detail, as the record tells it once.
func (w *World) logEvent(a *agent, event string) {
	if strings.HasPrefix(event, "Generation ") {
		w.logDetail("%s says: %s", a.self.ID, event)
	} else {
		w.logStory("%s says: %s", a.self.ID, event)
	}
}

// logger puts an agent's log into the detail. It is nil if there is no detail.
func (w *World) logger(member string) *slog.Logger {
	if w.Detail == nil {
		return nil
	}
	return slog.New(slog.NewTextHandler(detailWriter{w, member}, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if attr.Key == slog.TimeKey || attr.Key == slog.LevelKey {
				return slog.Attr{}
			}
			return attr
		},
	}))
}

type detailWriter struct {
	w      *World
	member string
}

func (d detailWriter) Write(line []byte) (int, error) {
	d.w.logDetail("%s logs %s", d.member, strings.TrimSpace(string(line)))
	return len(line), nil
}

// logRecord says what a write changed.
func (w *World) logRecord(before, record *run.Run) {
	if w.Story == nil {
		return
	}
	by := record.Coordinator.Member
	w.logDetail("%s writes run %s: generation %d, %s, job %+v, doubted %v, roles %v",
		by, record.ID, record.Generation.Number, record.Phase, record.Job, record.Doubted, record.Roles)
	switch {
	case w.truth.runs[record.ID] == nil:
		w.logStory("%s opens a new run", by)
		return
	case before == nil || before.ID != record.ID || before.Coordinator != record.Coordinator &&
		progress(before) != progress(record):
		w.logStory("%s puts the record back", by)
		return
	case before.Coordinator != record.Coordinator:
		w.logStory("%s takes over as coordinator", by)
	}
	if record.Restarts < before.Restarts {
		w.logStory("the budget is refilled")
	}
	switch {
	case record.Phase.Over():
		w.logStory("the run %s: %s", record.Phase, record.Result)
	case record.Generation.Number != before.Generation.Number:
		w.logStory("generation %d: %s restarts=%d (%s)",
			record.Generation.Number, ranks(&record.Generation), record.Restarts, record.Generation.Reason)
	case record.Phase != before.Phase && record.Incident != nil:
		w.logStory("stop for %s: %s", record.Incident.Cause, record.Incident.Reason)
	case record.Waiting != before.Waiting && record.Waiting != "":
		w.logStory("waiting: %s", record.Waiting)
	}
	for _, id := range record.Doubted {
		if !slices.Contains(before.Doubted, id) {
			w.logStory("roll call for %s", id)
		}
	}
}

// ranks lists the members in node-rank order, each with the ranks of its workers.
func ranks(generation *run.Generation) string {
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
