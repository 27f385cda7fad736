package display

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"nomad-driver-elastic/internal/cli/report"
)

const (
	none = "-"
	// maxListedReason and maxDeviceText keep a row on one line.
	maxListedReason = 100
	maxDeviceText   = 32
)

var stateColours = map[string]Colour{
	string(report.Training): Green, string(report.Succeeded): Green, string(report.MemberFinished): Green,
	string(report.Waiting): Yellow, string(report.Yielded): Yellow, string(report.MemberStopping): Yellow, string(report.MemberStarting): Yellow,
	string(report.MemberPreparing): Yellow,
	string(report.Failed):          Red, string(report.Damaged): Red, string(report.MemberSilent): Red, string(report.MemberBanned): Red,
}

func stateCell[S ~string](state S) cell { return cell{string(state), stateColours[string(state)]} }

// List is one row for each job.
func (s Style) List(list report.List) string {
	rows := [][]cell{cells(Bold, "NAMESPACE", "JOB", "STATE", "GEN", "NP", "MEMBERS", "WORKERS", "RESTARTS", "TRAINING", "DETAIL")}
	for _, job := range list.Jobs {
		members, ranges := 0, []string{}
		for _, role := range job.Roles {
			members, ranges = members+role.Members, append(ranges, cmp.Or(role.NP, "?"))
		}
		row := append(cells(Plain, job.Namespace, job.Job), stateCell(job.State))
		if job.Began == nil {
			row = append(row, cells(Plain, none, none, none, none, none, none)...)
		} else {
			row = append(row, cells(Plain, job.Generation, strings.Join(ranges, "+"), members, job.WorldSize,
				fmt.Sprintf("%d/%d", job.Restarts, job.MaxRestarts), share(job))...)
		}
		rows = append(rows, append(row, cell{text: shorten(job.Reason, maxListedReason)}))
	}
	text := s.table(rows)
	if len(list.Jobs) == 0 {
		text = "No elastic jobs.\n"
	}
	return text + s.warnings(list.Warnings)
}

// Job is all there is to say of one job.
func (s Style) Job(job report.Job) string {
	return s.summary(job) + s.warnings(job.Warnings) + s.members(job) + s.history(job.History) + s.Failure(job.LastFailure)
}

// Sentence is a job's state on one line.
func Sentence(job report.Job) string {
	text := string(job.State)
	if job.State == report.Training && job.Generation > 0 {
		text = fmt.Sprintf("generation %d is training with %s", job.Generation, size(job))
		if job.Generation > 1 && len(job.History) > 0 {
			text += ", after: " + job.History[len(job.History)-1].Reason
		}
		if job.Reason != "" {
			text += "; waiting to change"
		}
	}
	if job.Reason != "" {
		text += ": " + job.Reason
	}
	if job.State == report.Waiting && job.Incident != "" {
		text += ", after: " + job.Incident
	}
	return text
}

func size(job report.Job) string {
	members := 0
	for _, member := range job.Members {
		if member.NodeRank != nil {
			members++
		}
	}
	return Count(members, "member") + ", " + Count(job.WorldSize, "worker")
}

func (s Style) summary(job report.Job) string {
	rows := [][]cell{
		{{"Job", Bold}, {text: fmt.Sprintf("%s (namespace %s)", job.Job, job.Namespace)}},
		{{"State", Bold}, stateCell(job.State)},
	}
	add := func(label, text string) {
		if text != "" {
			rows = append(rows, []cell{{label, Bold}, {text: text}})
		}
	}
	if job.State == report.Waiting || (job.State == report.Training && job.Generation > 0) {
		add("Waiting", job.Reason)
	} else {
		add("Reason", job.Reason)
	}
	add("After", job.Incident)
	if job.Generation > 0 {
		add("Generation", fmt.Sprintf("%d: %s", job.Generation, size(job)))
	}
	if job.Resumed != nil {
		add("Resumed", job.Resumed.Message)
	}
	for _, role := range job.Roles {
		text := fmt.Sprintf("%s, count %d, %s", cmp.Or(role.NP, "not known yet"), role.Count, Count(role.Spares, "spare"))
		if role.Step > 1 {
			text += fmt.Sprintf(", np_step %d", role.Step)
		}
		if len(job.Roles) > 1 {
			text = role.Name + " " + text
		}
		add("np", text)
	}
	if job.Began != nil {
		add("Restarts", fmt.Sprintf("%d of %d used", job.Restarts, job.MaxRestarts))
		add("Training", fmt.Sprintf("%s of %s", share(job), duration(job.ElapsedSeconds)))
	}
	for _, off := range job.FeaturesOff {
		add("Off", featureOff(off))
	}
	return s.table(rows)
}

func featureOff(off report.FeatureOff) string {
	var allocs []string
	for _, alloc := range off.Allocs[:min(len(off.Allocs), maxNamed)] {
		allocs = append(allocs, report.ShortID(alloc))
	}
	if len(off.Allocs) > maxNamed {
		allocs = append(allocs, "...")
	}
	return fmt.Sprintf("%s is off, as it is missing from the release of %s (%s)",
		off.Feature, Count(len(off.Members), "member"), strings.Join(allocs, ", "))
}

func share(job report.Job) string {
	if job.ElapsedSeconds == 0 {
		return "0.0%"
	}
	return fmt.Sprintf("%.1f%%", 100*job.TrainingSeconds/job.ElapsedSeconds)
}

func (s Style) warnings(warnings []string) string {
	text := ""
	for _, warning := range warnings {
		text += "\n" + s.Paint(Yellow, "Warning: "+warning) + "\n"
	}
	return text
}

func (s Style) members(job report.Job) string {
	if len(job.Members) == 0 {
		return ""
	}
	rows := [][]cell{cells(Bold, "NODE RANK", "RANKS", "STATE", "ROLE", "NODE", "ALLOC", "ADDRESS", "DEVICES")}
	if usesPreload(job) {
		rows[0] = append(rows[0], cells(Bold, "STARTED", "NEXT START")...)
	}
	for _, m := range job.Members {
		nodeRank, ranks := none, none
		if m.NodeRank != nil {
			nodeRank, ranks = strconv.Itoa(*m.NodeRank), strconv.Itoa(m.Ranks[0])
		}
		if len(m.Ranks) > 1 {
			ranks += "-" + strconv.Itoa(m.Ranks[len(m.Ranks)-1])
		}
		rows = append(rows, slices.Concat(cells(Plain, nodeRank, ranks), []cell{stateCell(m.State)},
			cells(Plain, m.Role, m.Node, report.ShortID(m.Alloc), m.Address, devices(m)), preloadCells(job, m)))
	}
	text := "\n" + s.table(rows)
	for _, reason := range append(Preparing(job), coldReasons(job)...) {
		text += s.Paint(Yellow, reason) + "\n"
	}
	return text
}

// Preparing says how far the first few members that are preparing have got.
func Preparing(job report.Job) (lines []string) {
	for _, m := range job.Members {
		if m.State == report.MemberPreparing && len(lines) < maxNamed {
			lines = append(lines, fmt.Sprintf("%s on %s is %s", report.ShortID(m.Alloc), m.Node, m.Preparing))
		}
	}
	return lines
}

func devices(m report.Member) string {
	ids := strings.Join(m.Devices, ",")
	switch {
	case m.DeviceType == "":
		return none
	case len(ids) > maxDeviceText:
		return Count(len(m.Devices), m.DeviceType)
	}
	return m.DeviceType + " " + ids
}

func (s Style) history(history []report.Generation) string {
	if len(history) == 0 {
		return ""
	}
	rows := [][]cell{cells(Bold, "GEN", "BEGAN", "RAN", "MEMBERS", "DOWNTIME", "CAUSE", "WHY IT FORMED")}
	for _, g := range slices.Backward(history) {
		downtime := none
		if g.Cause != "" {
			downtime = duration(g.DowntimeSeconds)
		}
		rows = append(rows, cells(Plain, g.Number, g.Began.Local().Format(time.Stamp), duration(g.Seconds), g.Members, downtime, cmp.Or(g.Cause, none), g.Reason))
	}
	return "\n" + s.table(rows)
}

// Failure names the worker that failed first, and quotes the end of its output.
func (s Style) Failure(failure *report.Failure) string {
	if failure == nil {
		return ""
	}
	text := "\n" + s.Paint(Red, "Last failure") + s.Paint(Plain, fmt.Sprintf(" (allocation %s): %s", report.ShortID(failure.Alloc), failure.Message)) + "\n"
	for line := range strings.Lines(failure.Detail) {
		text += "  | " + s.Paint(Plain, strings.TrimRight(line, "\r\n")) + "\n"
	}
	return text
}

func shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-3]) + "..."
	}
	return text
}
