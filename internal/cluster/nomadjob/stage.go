package nomadjob

import nomad "github.com/hashicorp/nomad/api"

// StatusDead is Nomad's status for a job that has nothing running or waiting. It does not mean
// that the job has ended: see StageOf.
const StatusDead = "dead"

// Stage says whether a job has ended, and how.
type Stage string

// The stages.
const (
	// Active means that Nomad runs the job, or is placing it.
	Active Stage = "active"
	// Yielded means that it was scaled to 0 for another job, and will be scaled back.
	Yielded Stage = "yielded"
	// Leaving means that Nomad will start nothing more, but something of the job still runs.
	Leaving Stage = "leaving"
	// Finished means that its allocations ended without a stop. Nomad may yet place a late one.
	Finished Stage = "finished"
	// Stopping means that a user stopped it, and Nomad does not call it dead yet. That can last for
	// as long as a reschedule was to be delayed.
	Stopping Stage = "stopping"
	// Stopped means that a user stopped it, and Nomad calls it dead.
	Stopped Stage = "stopped"
	// Gone means that Nomad has no such job.
	Gone Stage = "gone"
)

// Evidence is what the caller knows of a job. With Job alone, the stage is Nomad's own view.
type Evidence struct {
	// Job is nil if Nomad said that it has no such job.
	Job *nomad.Job
	// Yielded is true if the job's yield record says that it is at 0, or on its way there.
	Yielded bool
	// Running is true if one of its members or allocations is alive.
	Running bool
}

// StageOf is the one answer to whether a job has ended.
func StageOf(e Evidence) Stage {
	if e.Job == nil {
		return Gone
	}
	stopped, dead := value(e.Job.Stop), value(e.Job.Status) == StatusDead
	switch {
	case !stopped && e.Yielded:
		return Yielded
	case !stopped && !dead:
		return Active
	case e.Running:
		return Leaving
	case !stopped:
		return Finished
	case !dead:
		return Stopping
	}
	return Stopped
}

// Ended reports whether the job will not train again unless a user changes it or runs it again.
func (s Stage) Ended() bool { return s == Finished || s.Withdrawn() }

// Withdrawn reports whether the job has ended because it was stopped or removed.
func (s Stage) Withdrawn() bool { return s == Stopping || s.Final() }

// Final reports whether the job has ended, and not even a late allocation can come.
func (s Stage) Final() bool { return s == Stopped || s == Gone }

// Live reports whether an allocation is running or about to.
func Live(alloc *nomad.AllocationListStub) bool {
	return alloc.ClientStatus == nomad.AllocClientStatusPending || alloc.ClientStatus == nomad.AllocClientStatusRunning
}
