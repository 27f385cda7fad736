// Package metrics describes the jobs on one node to Prometheus. Every node of a job reports the
// whole run, so the job's series outlast the loss of any; queries take max by (namespace, nomad_job).
package metrics

import (
	"time"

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

var (
	driverInfo   = family{"elastic_driver_info", "Always 1, with the driver's version as a label."}
	localMembers = family{"elastic_local_members", "The job's members on this node, by what they are doing."}
	taskFailure  = family{"elastic_task_failure_timestamp_seconds", "When a task of the job last failed on this node."}

	training     = family{"elastic_training", "1 while a generation runs, and 0 while the run waits for the next."}
	generation   = family{"elastic_generation", "The number of the latest generation."}
	worldSize    = family{"elastic_world_size", "The workers that are running."}
	members      = family{"elastic_members", "The members that have ranks in the running generation."}
	npMin        = family{"elastic_np_min", "The fewest members that the role runs with."}
	npMax        = family{"elastic_np_max", "The most members that the role runs with."}
	wanted       = family{"elastic_wanted_members", "The allocations that Nomad is asked for."}
	budgetUsed   = family{"elastic_restart_budget_used", "How much of max_restarts is used."}
	budget       = family{"elastic_restart_budget", "The job's max_restarts."}
	restarts     = family{"elastic_restarts_total", "The run's generations that were ended, by cause."}
	recovery     = family{"elastic_last_recovery_seconds", "The time from the end of the generation before to the start of the latest."}
	trainingTime = family{"elastic_training_seconds_total", "The time for which the run's workers have been running."}
	runStart     = family{"elastic_run_start_timestamp_seconds", "When the run began."}
)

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

// Describe returns the node's metrics in Prometheus's text format.
func Describe(node Node, now time.Time) string {
	var p page
	p.add(driverInfo, 1, "version", version.Version)
	jobs := map[store.JobID][]Member{}
	for _, member := range node.Members {
		jobs[member.Job] = append(jobs[member.Job], member)
	}
	for id, local := range jobs {
		jobPage{&p, id}.describe(local, now)
	}
	for id, at := range node.Failures {
		jobPage{&p, id}.add(taskFailure, float64(at.Unix()))
	}
	return p.String()
}

type jobPage struct {
	page *page
	id   store.JobID
}

// add names the job nomad_job, as Prometheus has its own use for job.
func (p jobPage) add(f family, value float64, labels ...string) {
	p.page.add(f, value, append([]string{"namespace", p.id.Namespace, "nomad_job", p.id.Job}, labels...)...)
}

func (p jobPage) describe(local []Member, now time.Time) {
	var record *run.Run
	doing := map[run.Activity]float64{}
	for _, member := range local {
		doing[member.Activity]++
		if member.Run != nil && (record == nil || later(member.Run, record)) {
			record = member.Run
		}
	}
	for _, activity := range activities {
		p.add(localMembers, doing[activity], "state", string(activity))
	}
	if record == nil {
		// A static job has no run record, and an agent that does not answer tells nothing either way.
		if int(doing[Unresponsive]) < len(local) {
			p.add(training, min(doing[run.Training], 1))
		}
		return
	}
	p.describeSize(record)
	p.add(generation, float64(record.Generation.Number))
	p.add(budgetUsed, float64(record.Restarts))
	p.add(budget, float64(record.MaxRestarts))
	for _, cause := range causes {
		p.add(restarts, float64(record.Causes[cause]), "cause", string(cause))
	}
	if n := len(record.History); n > 1 {
		p.add(recovery, record.History[n-1].Downtime.Seconds())
	}
	p.add(trainingTime, record.TimeTraining(now).Seconds())
	p.add(runStart, float64(record.Began.Unix()))
}

func (p jobPage) describeSize(record *run.Run) {
	var running run.Generation
	isTraining := 0.0
	if record.Phase == run.Running {
		running, isTraining = record.Generation, 1
	}
	p.add(training, isTraining)
	p.add(worldSize, float64(running.WorldSize()))
	seats, counts := map[string]int{}, map[string]int{}
	for i := range running.Seats {
		seats[running.Seats[i].Role]++
	}
	for _, slot := range record.Slots {
		counts[slot.Role] += slot.Count
	}
	for _, role := range record.Roles {
		p.add(members, float64(seats[role.Name]), "role", role.Name)
		p.add(wanted, float64(counts[role.Name]), "role", role.Name)
		p.add(npMin, float64(role.NP.Min), "role", role.Name)
		p.add(npMax, float64(role.NP.Max), "role", role.Name)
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
