package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/queue"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/run"
)

// state checks the record against who is alive, since the last member to go leaves it as it was.
func state(facts *remote.Facts, record *run.Run) (State, string) {
	alive := store.Alive(facts.Keys)
	switch {
	case facts.Keys.Newer:
		return Damaged, "the run record in Consul cannot be read: " + facts.Keys.Damaged + "; use a newer elastic command"
	case facts.Keys.Damaged != "":
		return Damaged, "the run record in Consul cannot be read: " + facts.Keys.Damaged + "; live members write it again, and `elastic clean` removes it"
	case record != nil && record.Phase == run.Succeeded:
		return Succeeded, record.Result
	case record != nil && record.Phase == run.Failed:
		return Failed, record.Result
	case facts.Yield.State == queue.Yielded:
		return Yielded, facts.Yield.Describe()
	case !alive:
		return withoutMembers(facts, record)
	case facts.Job != nil && *facts.Job.Stop:
		return Waiting, "the job was stopped, and its members are leaving"
	case record == nil:
		return Waiting, withNomad("the run to begin", facts)
	case record.Phase == run.Running && awaitedServer(facts.Keys, record) != "":
		return Waiting, "the server at " + awaitedServer(facts.Keys, record) + " to listen"
	case record.Phase == run.Running && record.Waiting == "":
		return Training, cmp.Or(facts.Blocked, prepareFailure(facts))
	case record.Phase == run.Running:
		return Training, withNomad(record.Waiting, facts)
	}
	return Waiting, withNomad(cmp.Or(record.Waiting, "the next generation"), facts)
}

// awaitedServer is an address for which workers of the running generation are held, or empty.
func awaitedServer(keys *run.Snapshot, record *run.Run) string {
	for _, entry := range keys.Members {
		if entry.Held && entry.Run == record.ID && entry.Started == record.Generation.Number && entry.Awaiting != "" {
			return entry.Awaiting
		}
	}
	return ""
}

// withNomad adds what keeps allocations from arriving, unless the coordinator has said it.
func withNomad(reason string, facts *remote.Facts) string {
	record := facts.Run()
	said := record != nil && store.Alive(facts.Keys) && slices.Contains(record.WaitCodes, run.CodeNoRoom)
	// A coordinator of the first release writes no codes, so also leave out a plain repeat.
	if !said && !strings.Contains(reason, facts.Blocked) {
		reason += "; " + facts.Blocked
	}
	if facts.Yield.State == queue.Refused {
		reason += "; " + facts.Yield.Describe()
	}
	if failure := StartFailure(facts); failure != "" {
		reason += "; " + failure
	}
	return reason
}

func withoutMembers(facts *remote.Facts, record *run.Run) (State, string) {
	job := facts.Job
	switch {
	case facts.NomadErr != nil:
		return Stopped, "no member is alive"
	case job == nil:
		return Stopped, "no member is alive, and Nomad no longer has the job"
	case *job.Stop && (record == nil || record.Generation.Number == 0) && prepareFailure(facts) != "":
		return Failed, prepareFailure(facts)
	case *job.Stop:
		return Stopped, "the job was stopped"
	case facts.Stage() == nomadjob.Active:
		return expecting(facts, record)
	case record != nil && record.Generation.Number == 0 && StartFailure(facts) != "":
		return Failed, StartFailure(facts)
	case record != nil:
		return Stopped, withNomad("no member is alive, and Nomad will place no more", facts)
	}
	latest := slices.DeleteFunc(slices.Clone(facts.Allocs), func(alloc *nomad.AllocationListStub) bool {
		return alloc.JobVersion != *job.Version || alloc.NextAllocation != "" || alloc.DesiredStatus != nomad.AllocDesiredStatusRun
	})
	for _, alloc := range latest {
		if alloc.ClientStatus != nomad.AllocClientStatusComplete {
			return Failed, describeEnd(alloc)
		}
	}
	if len(latest) == 0 {
		return Stopped, "it has no allocations"
	}
	return Succeeded, "its allocations completed; Consul has no record of the run"
}

// expecting describes a job that has no members, but that Nomad is working on.
func expecting(facts *remote.Facts, record *run.Run) (State, string) {
	wanted, running := 0, 0
	for _, slot := range nomadjob.Slots(facts.Job) {
		wanted += slot.Count
	}
	for _, alloc := range facts.Allocs {
		if alloc.ClientStatus == nomad.AllocClientStatusRunning {
			running++
		}
	}
	if setting := staticSetting(facts.Job); record == nil && running > 0 && setting != "" {
		return Training, setting + " fixes its members, so it keeps no record in Consul"
	}
	reason := fmt.Sprintf("0 of %d members", wanted)
	if running > 0 {
		reason += fmt.Sprintf("; Nomad runs %d that Consul does not show under this prefix", running)
	}
	return Waiting, withNomad(reason, facts)
}

// staticSetting names the setting that fixes the job's members, if it has one.
func staticSetting(job *nomad.Job) (setting string) {
	for _, group := range job.TaskGroups {
		for _, task := range group.Tasks {
			setting = cmp.Or(setting, framework.StaticSetting(task.Config))
		}
	}
	return setting
}

// StartFailure says why a task of the job's latest version could not start, unless it since has.
func StartFailure(facts *remote.Facts) string {
	for _, alloc := range facts.Allocs {
		if alloc.JobVersion != *facts.Job.Version || alloc.NextAllocation != "" {
			continue
		}
		if event := lastFailureEvent(alloc); event != nil && event.Type != nomad.TaskTerminated && alloc.ClientStatus != nomad.AllocClientStatusRunning {
			return describeEnd(alloc)
		}
	}
	return prepareFailure(facts)
}

// prepareFailure says why an allocation's image, project or packages could not be had, unless it is trying again.
func prepareFailure(facts *remote.Facts) string {
	record := facts.Run()
	for _, alloc := range facts.Allocs {
		// Stopping a job gives it a version of its own.
		current := alloc.JobVersion == *facts.Job.Version || *facts.Job.Stop && alloc.JobVersion+1 == *facts.Job.Version
		event := lastFailureEvent(alloc)
		if !current || alloc.NextAllocation != "" || alloc.ClientStatus == nomad.AllocClientStatusRunning || event == nil ||
			event.Details["exit_code"] != strconv.Itoa(run.PrepareExitCode) || record != nil && record.ExitCode == run.PrepareExitCode {
			continue
		}
		// The exit's own message is cut short. The driver's event, which comes before or after it, is whole.
		text := event.Details["exit_message"]
		for _, task := range alloc.TaskStates {
			for _, other := range task.Events {
				if other.Type == nomad.TaskDriverMessage && text != "" && strings.HasPrefix(other.DisplayMessage, event.Details["exit_message"]) {
					text = other.DisplayMessage
				}
			}
		}
		return fmt.Sprintf("allocation %s on %s failed: %s", ShortID(alloc.ID), alloc.NodeName, text)
	}
	return ""
}

func describeEnd(alloc *nomad.AllocationListStub) string {
	text := fmt.Sprintf("allocation %s on %s", ShortID(alloc.ID), alloc.NodeName)
	if event := lastFailureEvent(alloc); event != nil {
		return text + " failed: " + event.DisplayMessage
	}
	return text + " is " + alloc.ClientStatus
}

func lastFailureEvent(alloc *nomad.AllocationListStub) (last *nomad.TaskEvent) {
	for _, task := range alloc.TaskStates {
		for _, event := range task.Events {
			switch event.Type {
			case nomad.TaskDriverFailure, nomad.TaskFailedValidation, nomad.TaskSetupFailure, nomad.TaskArtifactDownloadFailed, nomad.TaskTerminated:
				if (last == nil || event.Time > last.Time) && event.Details["exit_code"] != "0" {
					last = event
				}
			}
		}
	}
	return last
}
