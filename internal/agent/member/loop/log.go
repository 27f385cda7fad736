package loop

import (
	"context"
	"log/slog"
	"reflect"
	"time"

	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

// decisionLog logs what Step decided and why. Step repeats a decision until it has taken effect,
// so only changes are logged, and an idle member logs nothing.
type decisionLog struct {
	log *slog.Logger

	report       run.Report
	write        writeSummary
	stop         *run.Stop
	evicting     map[string]bool
	coordinating bool
	cutOff       bool
	leaveBy      time.Time
}

// writeSummary tells one write of the run from another.
type writeSummary struct {
	index      uint64
	run        string
	phase      run.Phase
	generation uint64
}

func (d *decisionLog) step(seen *rendezvous.Observed, do *rendezvous.Actions, record *run.Run) {
	if !d.log.Enabled(context.Background(), slog.LevelInfo) {
		return
	}
	if !seen.LeaveBy.Equal(d.leaveBy) {
		d.leaveBy = seen.LeaveBy
		d.log.Info("Asked to leave", "by", seen.LeaveBy)
	}
	d.workers(do)
	d.ownRecord(do.Publish)
	if do.Exit != nil {
		d.exit(*do.Exit)
		return
	}
	d.role(do.Coordinate, record)
	d.runRecord(seen, do.Write, record)
	d.evictions(seen, do.Evict)
	if do.CutOff != d.cutOff {
		d.cutOff = do.CutOff
		d.log.Info("Telling peers whether Consul can be used", "usable", !do.CutOff)
	}
}

func (d *decisionLog) exit(exit run.Exit) {
	d.log.Info("Exiting", "code", exit.Code, "why", exit.Message)
}

func (d *decisionLog) workers(do *rendezvous.Actions) {
	// A leaver's grace shrinks with each step, so a repeated order is news only if it takes all grace away.
	if stop := do.Stop; stop != nil && (d.stop == nil || (stop.Grace == 0 && d.stop.Grace > 0)) {
		d.log.Info("Stopping workers", "grace", stop.Grace, "hung", stop.Hung, "why", do.Status.Sentence)
	}
	d.stop = do.Stop
	if start := do.Start; start != nil {
		d.log.Info("Starting workers", "generation", start.Number, "node_rank", do.Status.NodeRank,
			"members", len(start.Seats), "why", start.Reason)
	}
}

func (d *decisionLog) ownRecord(report run.Report) {
	if reflect.DeepEqual(report, d.report) {
		return
	}
	d.report = report
	failure := ""
	if report.Failure != nil {
		failure = report.Failure.String()
	}
	d.info("Publishing own record",
		slog.String("run", report.Run), slog.Uint64("started", report.Started), slog.Bool("running", report.Running),
		slog.Uint64("ready_for", report.ReadyFor), slog.Bool("succeeded", report.Succeeded),
		slog.String("failure", failure), slog.Bool("quiet", report.Quiet), slog.Bool("starting", report.Starting),
		slog.Bool("stalled", report.Stalled), slog.Bool("saving", report.Saving), slog.Bool("warming", report.Warming),
		slog.Bool("leaving", report.Leaving), slog.String("preload", string(report.Preload.Next)),
		slog.String("awaiting", report.Awaiting), slog.Uint64("answered_roll_call", report.Answered))
}

func (d *decisionLog) role(coordinating bool, record *run.Run) {
	switch {
	case coordinating == d.coordinating:
	case coordinating:
		d.log.Info("Became the coordinator", "run", record.ID)
	default:
		d.log.Info("No longer the coordinator", "coordinator", record.Coordinator.Member)
	}
	d.coordinating = coordinating
}

func (d *decisionLog) runRecord(seen *rendezvous.Observed, write *run.Write, known *run.Run) {
	if write == nil {
		return
	}
	next := write.Run
	summary := writeSummary{write.Index, next.ID, next.Phase, next.Generation.Number}
	if summary == d.write {
		return
	}
	d.write = summary
	var incident run.Incident
	if next.Incident != nil {
		incident = *next.Incident
	}
	d.info("Writing the run",
		slog.String("run", next.ID), slog.Uint64("over_index", write.Index), slog.String("phase", string(next.Phase)),
		slog.Uint64("generation", next.Generation.Number), slog.Int("members", len(next.Generation.Seats)),
		slog.Int("restarts", next.Restarts), slog.String("cause", string(incident.Cause)),
		slog.Int("in_roll_call", len(next.Doubted)), slog.String("why", whyWrite(seen, write, known)))
}

func whyWrite(seen *rendezvous.Observed, write *run.Write, known *run.Run) string {
	next := write.Run
	switch {
	case known == nil || known.ID != next.ID:
		return "a new run begins"
	case write.Seize:
		return whySeize(seen, known)
	case next.Phase.Over():
		return next.Result
	case next.Generation.Number != known.Generation.Number:
		return next.Generation.Reason
	case len(next.Doubted) > len(known.Doubted):
		return "a roll call for members that cannot be heard"
	case next.Waiting != known.Waiting && next.Waiting != "":
		return "waiting: " + next.Waiting
	case next.Incident != nil:
		return next.Incident.Reason
	}
	return "its details have changed"
}

func whySeize(seen *rendezvous.Observed, known *run.Run) string {
	coordinator := known.Coordinator.Member
	switch {
	case seen.Store.Run == nil || known.Supersedes(seen.Store.Run):
		return "Consul has lost the latest record"
	case !seen.Store.Held:
		return "the session of coordinator " + coordinator + " has ended"
	}
	return "coordinator " + coordinator + " " + describeLink(seen.Links[coordinator])
}

func describeLink(link rendezvous.Link) string {
	switch {
	case link.Closed:
		return "refuses connections"
	case link.Silent:
		return "is silent"
	case link.CutOff:
		return "cannot use Consul"
	}
	return "is heard"
}

func (d *decisionLog) evictions(seen *rendezvous.Observed, entries []run.Entry) {
	before := d.evicting
	d.evicting = make(map[string]bool, len(entries))
	for _, entry := range entries {
		d.evicting[entry.ID] = true
		if !before[entry.ID] {
			d.log.Info("Evicting a member", "member", entry.ID, "node", entry.Node, "has_session", entry.Held,
				"why", "it "+describeLink(seen.Links[entry.ID]))
		}
	}
}

// info leaves out the attributes that are empty, zero or false.
func (d *decisionLog) info(message string, attrs ...slog.Attr) {
	set := attrs[:0]
	for _, attr := range attrs {
		if !reflect.ValueOf(attr.Value.Any()).IsZero() {
			set = append(set, attr)
		}
	}
	d.log.LogAttrs(context.Background(), slog.LevelInfo, message, set...)
}

// errorLog logs the first of a series of failed requests to Consul, and the success that ends it.
type errorLog struct {
	log     *slog.Logger
	request string
	failing bool
}

func (e *errorLog) note(err error) {
	switch {
	case err != nil && !e.failing:
		e.log.Warn("A request to Consul failed", "request", e.request, "error", err)
	case err == nil && e.failing:
		e.log.Info("Requests to Consul work again", "request", e.request)
	}
	e.failing = err != nil
}
