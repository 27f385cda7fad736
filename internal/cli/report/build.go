package report

import (
	"cmp"
	"slices"
	"time"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/store"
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
		Format: Format, Namespace: facts.ID.Namespace, Job: facts.ID.Job, Service: cmp.Or(facts.Keys.Service, facts.ID.Service()),
		Roles: []Role{}, History: []Generation{}, Warnings: warnings(facts),
	}
	record := facts.Run()
	job.State, job.Reason = state(facts, record)
	job.Members = members(facts.Keys, record)
	if job.State == Failed {
		job.ExitCode = 1
	}
	if record == nil {
		return job
	}
	job.Generation, job.WorldSize = record.Generation.Number, record.Generation.WorldSize()
	job.Restarts, job.MaxRestarts = record.Restarts, record.MaxRestarts
	job.ExitCode = cmp.Or(record.ExitCode, job.ExitCode)
	if record.Incident != nil && !record.Phase.Over() {
		job.Incident = record.Incident.Reason
	}
	if f := record.LastFailure; f != nil {
		job.LastFailure = &Failure{
			Message: f.String(), Generation: f.Generation, Rank: f.Rank, Node: f.Node, Alloc: f.Alloc, ExitCode: f.ExitCode,
			Signal: f.Signal, OutOfMemory: f.OutOfMem, Hung: f.Hung, Detail: f.Detail, Peers: f.Peers,
		}
	}
	for _, entry := range facts.Keys.Members {
		if origin := entry.State.Origin; origin != nil && entry.Run == record.ID && origin.Generation == job.Generation {
			job.Resumed = &Resumed{string(origin.Source), origin.Step, origin.StepsLost, origin.Sentence}
		}
	}
	job.addRoles(record)
	job.addCodes(facts, record)
	switch {
	case record.Phase.Over():
		now = record.Ended
	case job.State.Over():
		now = lastSignOfLife(facts, record)
	}
	job.addTimes(record, now)
	return job
}

// addCodes adds the reason codes and the features that are off.
func (j *Job) addCodes(facts *remote.Facts, record *run.Run) {
	if record.ResultCode != "" {
		j.ReasonCodes = []string{string(record.ResultCode)}
	}
	// What the last member left in the record is no longer true.
	if record.Phase.Over() || !store.Alive(facts.Keys) {
		return
	}
	for _, code := range record.WaitCodes {
		j.ReasonCodes = append(j.ReasonCodes, string(code))
	}
	for _, off := range run.FeaturesOff(record.Generation, facts.Keys.Members) {
		feature := FeatureOff{Feature: string(off.Feature)}
		for _, member := range off.Members {
			feature.Members, feature.Allocs = append(feature.Members, member.ID), append(feature.Allocs, member.Alloc)
		}
		j.FeaturesOff = append(j.FeaturesOff, feature)
	}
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
