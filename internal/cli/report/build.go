package report

import (
	"cmp"
	"slices"
	"time"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/core/run"
)

// OfAll describes every job of a listing.
func OfAll(listing remote.Listing, now time.Time) List {
	list := List{Format: Format, Jobs: []Job{}, Warnings: []string{}}
	for _, facts := range listing.Jobs {
		list.Jobs = append(list.Jobs, Of(facts, now))
	}
	if listing.NomadErr != nil {
		list.Warnings = append(list.Warnings, "Jobs that have no member yet are missing, as "+listing.NomadErr.Error())
	}
	return list
}

// Of describes a job.
func Of(facts *remote.Facts, now time.Time) Job {
	job := Job{
		Format: Format, Namespace: facts.ID.Namespace, Job: facts.ID.Job, Service: facts.ID.Service(),
		Roles: []Role{}, History: []Generation{}, Warnings: warnings(facts),
	}
	run := facts.Run()
	job.State, job.Reason = state(facts, run)
	job.Members = members(facts.Keys, run)
	if job.State == Failed {
		job.ExitCode = 1
	}
	if run == nil {
		return job
	}
	job.Generation, job.WorldSize = run.Generation.Number, run.Generation.WorldSize()
	job.Restarts, job.MaxRestarts = run.Restarts, run.MaxRestarts
	job.ExitCode = cmp.Or(run.ExitCode, job.ExitCode)
	if run.Incident != nil && !run.Phase.Over() {
		job.Incident = run.Incident.Reason
	}
	if f := run.LastFailure; f != nil {
		job.LastFailure = &Failure{
			Message: f.String(), Generation: f.Generation, Rank: f.Rank, Node: f.Node, Alloc: f.Alloc, ExitCode: f.ExitCode,
			Signal: f.Signal, OutOfMemory: f.OutOfMem, Hung: f.Hung, Detail: f.Detail, Peers: f.Peers,
		}
	}
	job.addRoles(run)
	switch {
	case run.Phase.Over():
		now = run.Ended
	case job.State.Over():
		now = lastSignOfLife(facts, run)
	}
	job.addTimes(run, now)
	return job
}

func (j *Job) addRoles(record *run.Run) {
	for _, r := range record.Roles {
		role := Role{Name: r.Name, NP: r.NP.String(), Step: r.Step}
		for _, slot := range record.Slots {
			if slot.Role == r.Name {
				role.Count += slot.Count
			}
		}
		for _, member := range j.Members {
			switch {
			case member.Role != r.Name:
			case member.NodeRank != nil:
				role.Members++
			case member.State == MemberSpare || member.State == MemberBanned:
				role.Spares++
			}
		}
		j.Roles = append(j.Roles, role)
	}
}

func (j *Job) addTimes(record *run.Run, until time.Time) {
	j.Began = &record.Began
	j.TrainingSeconds = seconds(record.TimeTraining(until))
	// The record's times come from other machines' clocks.
	j.ElapsedSeconds = max(seconds(until.Sub(record.Began)), j.TrainingSeconds)
	for _, period := range record.History {
		j.History = append(j.History, Generation{
			Number: period.Generation, Members: period.Members, Workers: period.Workers, Began: period.Began,
			Seconds: seconds(cmp.Or(period.Ended, until).Sub(period.Began)), DowntimeSeconds: seconds(period.Downtime),
			Cause: string(period.Cause), Reason: period.Reason,
		})
	}
}

func seconds(d time.Duration) float64 { return float64(max(d, 0).Milliseconds()) / 1000 }

// lastSignOfLife stands in for the end of a run that nobody was left to end.
func lastSignOfLife(facts *remote.Facts, record *run.Run) time.Time {
	times := []time.Time{record.Began}
	for _, period := range record.History {
		times = append(times, period.Began, period.Ended)
	}
	for _, alloc := range facts.Allocs {
		for _, task := range alloc.TaskStates {
			times = append(times, task.FinishedAt)
		}
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

func warnings(facts *remote.Facts) []string {
	list := []string{}
	if facts.NomadErr != nil {
		list = append(list, "This is Consul's account alone, as "+facts.NomadErr.Error())
	}
	for _, reason := range facts.Keys.Unreadable {
		list = append(list, "A member record in Consul cannot be read: "+reason)
	}
	if run := facts.Run(); run != nil && !run.Phase.Over() {
		for _, role := range run.Roles {
			if role.Rejected != "" {
				list = append(list, role.Rejected)
			}
		}
		for _, ban := range run.Bans {
			list = append(list, "Allocation "+ShortID(cmp.Or(ban.Alloc, ban.Member))+" is set aside: "+ban.Reason)
		}
	}
	return list
}

// ShortID shortens an allocation's id as the nomad command does.
func ShortID(id string) string { return id[:min(len(id), 8)] }
