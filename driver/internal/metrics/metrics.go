// Package metrics describes the jobs on one node to Prometheus. Every node of a job reports the
// whole run, so the job's series outlast the loss of any; queries take max by (namespace, nomad_job).
package metrics

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"nomad-driver-elastic/internal/base/version"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

// Member is one task on this node.
type Member struct {
	Job      store.JobID
	Activity run.Activity
	// Run is the run as the member knows it, or nil.
	Run *run.Run
}

// Node is what the driver knows at one moment.
type Node struct {
	Members []Member
	// Failures holds when a task of each job last failed here.
	Failures map[store.JobID]time.Time
}

// Unresponsive is the activity of a member whose agent does not answer the driver.
const Unresponsive run.Activity = "unresponsive"

// Every value is there from the start, so that increase() sees the first event.
var (
	causes = []run.Cause{
		run.CauseFailure, run.CauseHang, run.CauseRequested,
		run.CauseLost, run.CauseLeft, run.CauseResize,
	}
	activities = []run.Activity{
		run.Training, run.Waiting, run.Spare, run.Stopping, run.Finished, Unresponsive,
	}
)

// collector reads the node afresh for each scrape.
type collector func() Node

// Describe sends nothing, as which series there are depends on the node's tasks.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (read collector) Collect(out chan<- prometheus.Metric) {
	node, now := read(), time.Now()
	out <- prometheus.MustNewConstMetric(driverInfo, prometheus.GaugeValue, 1, version.Version)
	jobs := map[store.JobID][]Member{}
	for _, member := range node.Members {
		jobs[member.Job] = append(jobs[member.Job], member)
	}
	for id, local := range jobs {
		jobSeries{out, id}.describe(local, now)
	}
	for id, at := range node.Failures {
		jobSeries{out, id}.add(taskFailure, float64(at.Unix()))
	}
}

// jobSeries takes the samples of one job.
type jobSeries struct {
	out chan<- prometheus.Metric
	id  store.JobID
}

// add takes the values of the family's own labels.
func (s jobSeries) add(f family, value float64, labels ...string) {
	labels = append([]string{s.id.Namespace, s.id.Job}, labels...)
	// Prometheus takes only UTF-8, and users choose these names.
	for i := range labels {
		labels[i] = strings.ToValidUTF8(labels[i], "\ufffd")
	}
	s.out <- prometheus.MustNewConstMetric(f.desc, f.kind, value, labels...)
}

func (s jobSeries) describe(local []Member, now time.Time) {
	var record *run.Run
	doing := map[run.Activity]float64{}
	for _, member := range local {
		doing[member.Activity]++
		if member.Run != nil && (record == nil || later(member.Run, record)) {
			record = member.Run
		}
	}
	for _, activity := range activities {
		s.add(localMembers, doing[activity], string(activity))
	}
	if record == nil {
		// A static job has no run record, and an agent that does not answer tells nothing either way.
		if int(doing[Unresponsive]) < len(local) {
			s.add(training, min(doing[run.Training], 1))
		}
		return
	}
	s.describeSize(record)
	s.add(generation, float64(record.Generation.Number))
	s.add(budgetUsed, float64(record.Restarts))
	s.add(budget, float64(record.MaxRestarts))
	for _, cause := range causes {
		s.add(restarts, float64(record.Causes[cause]), string(cause))
	}
	if n := len(record.History); n > 1 {
		s.add(recovery, record.History[n-1].Downtime.Seconds())
	}
	s.add(trainingTime, record.TimeTraining(now).Seconds())
	s.add(runStart, float64(record.Began.Unix()))
}

func (s jobSeries) describeSize(record *run.Run) {
	var running run.Generation
	isTraining := 0.0
	if record.Phase == run.Running {
		running, isTraining = record.Generation, 1
	}
	s.add(training, isTraining)
	s.add(worldSize, float64(running.WorldSize()))
	seats, counts := map[string]int{}, map[string]int{}
	for i := range running.Seats {
		seats[running.Seats[i].Role]++
	}
	for _, slot := range record.Slots {
		counts[slot.Role] += slot.Count
	}
	for _, role := range record.Roles {
		s.add(members, float64(seats[role.Name]), role.Name)
		s.add(wanted, float64(counts[role.Name]), role.Name)
		s.add(npMin, float64(role.NP.Min), role.Name)
		s.add(npMax, float64(role.NP.Max), role.Name)
	}
}

// later reports whether a member that knows a is ahead of one that knows b.
func later(a, b *run.Run) bool {
	switch {
	case a.ID != b.ID:
		return a.Began.After(b.Began)
	case a.Generation.Number != b.Generation.Number:
		return a.Generation.Number > b.Generation.Number
	}
	return b.Phase == run.Running && a.Phase != run.Running
}
