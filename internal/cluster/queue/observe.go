package queue

import (
	"context"
	"maps"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

// lookUp returns nil if Nomad has no such job.
func (a *Arbiter) lookUp(ctx context.Context, id store.JobID) (*contender, error) {
	job, err := nomadjob.LookUp(ctx, a.nomad, id.Namespace, id.Job)
	if job == nil {
		return nil, err
	}
	job.Canonicalize()
	c := &contender{
		Registration: Registration{id, *job.CreateIndex},
		modifyIndex:  *job.JobModifyIndex,
		version:      *job.Version,
		priority:     *job.Priority,
		stage:        nomadjob.StageOf(nomadjob.Evidence{Job: job}),
		pool:         *job.NodePool,
		datacenters:  job.Datacenters,
	}
	for _, slot := range nomadjob.Slots(job) {
		c.counts = append(c.counts, Group{Name: slot.Group, Count: slot.Count})
		for _, task := range job.LookupTaskGroup(slot.Group).Tasks {
			c.hasDevices = c.hasDevices || len(task.Resources.Devices) > 0
		}
	}
	c.counts = slices.Compact(c.counts)
	return c, nil
}

// lookUpRegistration returns nil also if the job has been replaced.
func (a *Arbiter) lookUpRegistration(ctx context.Context, r Registration) (*contender, error) {
	c, err := a.lookUp(ctx, r.JobID)
	if c == nil || c.Registration != r {
		return nil, err
	}
	return c, nil
}

// readRun returns nil for a job without a readable run record.
func (a *Arbiter) readRun(ctx context.Context, id store.JobID) (*run.Run, error) {
	snapshot, _, err := store.Open(a.consul, a.Prefix, id).ReadRun(ctx, 0)
	if err != nil {
		return nil, err
	}
	return snapshot.Run, nil
}

func lacksMembers(record *run.Run) bool {
	return record != nil && record.Phase == run.Forming && record.Short
}

// shortages returns what Nomad has run out of, for each job that waits for room. A job that no
// node could take even when empty is left out.
func (a *Arbiter) shortages(ctx context.Context) (map[store.JobID][]string, error) {
	evals, _, err := a.nomad.Evaluations().List((&nomad.QueryOptions{
		Namespace: nomad.AllNamespacesNamespace,
		Params:    map[string]string{"status": nomad.EvalStatusBlocked},
	}).WithContext(ctx))
	lacking := map[store.JobID][]string{}
	for _, eval := range evals {
		id := store.JobID{Namespace: eval.Namespace, Job: eval.JobID}
		for _, metric := range eval.FailedTGAllocs {
			if len(metric.DimensionExhausted) > 0 {
				lacking[id] = slices.AppendSeq(lacking[id], maps.Keys(metric.DimensionExhausted))
			}
		}
	}
	return lacking, err
}

func onlyDevices(lacking []string) bool {
	return !slices.ContainsFunc(lacking, func(what string) bool { return !nomadjob.AboutDevices(what) })
}

// contenders returns the elastic jobs that are stuck, and those that any record names.
func (a *Arbiter) contenders(ctx context.Context, lacking map[store.JobID][]string, records map[store.JobID]Record) ([]contender, error) {
	stuck := map[store.JobID]bool{}
	for id, record := range records {
		stuck[id], stuck[record.To.JobID] = false, false
	}
	for id := range lacking {
		record, err := a.readRun(ctx, id)
		if err != nil {
			return nil, err
		}
		if lacksMembers(record) {
			stuck[id] = true
		}
	}
	var all []contender
	for id := range stuck {
		c, err := a.lookUp(ctx, id)
		if err != nil && !client.Refused(err) {
			return nil, err
		}
		if c == nil {
			continue
		}
		c.stuck = stuck[id]
		c.needsDevices = c.stuck && onlyDevices(lacking[id])
		if record, found := records[id]; found && record.Registration == c.Registration {
			c.record = &record
		}
		all = append(all, *c)
	}
	return all, nil
}
