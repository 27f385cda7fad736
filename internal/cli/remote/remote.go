// Package remote is the elastic command's view of Nomad and Consul, with errors that say what to do.
package remote

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/base/format"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/queue"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

// RequestTime bounds a request that does not wait for a change. It outlasts an election.
const RequestTime = 10 * time.Second

// Cluster is one namespace of Nomad, or all of them, and one prefix in Consul.
type Cluster struct {
	Nomad     *nomad.Client
	Consul    *consul.Client
	Namespace string
	Prefix    string
}

// Keys returns a job's keys in Consul.
func (c *Cluster) Keys(id store.JobID) *store.Job { return store.Open(c.Consul, c.Prefix, id) }

// Query returns the options of a read from Nomad.
func Query(ctx context.Context, namespace string) *nomad.QueryOptions {
	return (&nomad.QueryOptions{Namespace: namespace}).WithContext(ctx)
}

// Write returns the options of a write to Nomad.
func Write(ctx context.Context, namespace string) *nomad.WriteOptions {
	return (&nomad.WriteOptions{Namespace: namespace}).WithContext(ctx)
}

// Snapshot reads a job's keys.
func (c *Cluster) Snapshot(ctx context.Context, id store.JobID) (*run.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	snapshot, _, err := c.Keys(id).ReadAll(ctx, 0)
	if err == nil && Empty(snapshot) {
		// Consul answers a listing that the token may not see with an empty one.
		err = store.Probe(ctx, c.Consul, strings.TrimSuffix(id.Dir(c.Prefix), "/"))
	}
	return snapshot, c.ConsulError(err, "read")
}

// Empty reports whether a job has no keys.
func Empty(s *run.Snapshot) bool {
	return s.Index == 0 && len(s.Members)+len(s.NP)+len(s.Unreadable) == 0
}

// Job reads a job from Nomad. It returns nil for one that Nomad does not have.
func (c *Cluster) Job(ctx context.Context, id store.JobID) (*nomad.Job, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	job, err := nomadjob.LookUp(ctx, c.Nomad, id.Namespace, id.Job)
	return job, NomadError(err, id.Namespace, "read-job")
}

// Yield reads what is recorded of a job's yielding to another, for display. job is Nomad's, or nil.
func (c *Cluster) Yield(ctx context.Context, id store.JobID, job *nomad.Job) (queue.Record, error) {
	record, err := c.yieldRecord(ctx, id, job)
	if errors.Is(err, format.ErrNewer) {
		return queue.Record{}, nil
	}
	return record, err
}

func (c *Cluster) yieldRecord(ctx context.Context, id store.JobID, job *nomad.Job) (queue.Record, error) {
	if job == nil || *job.Stop {
		return queue.Record{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	record, err := queue.RecordOf(ctx, c.Consul, c.Prefix, id)
	switch {
	case errors.Is(err, format.ErrNewer):
		err = fmt.Errorf("whether job %q has only yielded is unknown: %w; use a newer elastic command", id.Job, err)
		return queue.Record{}, err
	case err != nil, record.CreateIndex != *job.CreateIndex:
		return queue.Record{}, c.ConsulError(err, "read")
	}
	return record, nil
}

// Stage says whether a job has ended, for a command that would destroy it otherwise. job is Nomad's, or nil.
func (c *Cluster) Stage(
	ctx context.Context, id store.JobID, job *nomad.Job, keys *run.Snapshot,
) (nomadjob.Stage, error) {
	yield, err := c.yieldRecord(ctx, id, job)
	if err != nil {
		return "", err
	}
	evidence := nomadjob.Evidence{Job: job, Yielded: yield.State == queue.Yielded, Running: store.Alive(keys)}
	return nomadjob.StageOf(evidence), nil
}

// Allocations lists the allocations of a job's current registration.
func (c *Cluster) Allocations(ctx context.Context, id store.JobID) ([]*nomad.AllocationListStub, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	allocs, _, err := c.Nomad.Jobs().Allocations(id.Job, false, Query(ctx, id.Namespace))
	return allocs, NomadError(err, id.Namespace, "read-job")
}

// ErrNoJob is wrapped by the errors for a job that does not exist or is not elastic.
var ErrNoJob = errors.New("no elastic job")

// NoJob is the error for a job that neither Nomad nor Consul has.
func NoJob(id store.JobID) error {
	return fmt.Errorf("%w %q in namespace %q; `elastic status` lists the jobs", ErrNoJob, id.Job, id.Namespace)
}
