package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/queue"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

// Parallel bounds the requests in flight, well below the servers' limits on connections.
const Parallel = 8

// Facts is what Consul and Nomad say of one job.
type Facts struct {
	ID   store.JobID
	Keys *run.Snapshot
	// Job is nil if Nomad does not have the job, or if NomadErr is set.
	Job    *nomad.Job
	Allocs []*nomad.AllocationListStub
	// Blocked, BlockedBy and Scheduling are as in run.Job.
	Blocked    string
	BlockedBy  run.Obstacle
	Scheduling bool
	NomadErr   error
	// Yield is the job's yield record. Its State is empty if the job has never yielded.
	Yield queue.Record
}

// Facts reads a job. It needs Consul, but does without Nomad if the job has keys.
func (c *Cluster) Facts(ctx context.Context, id store.JobID) (*Facts, error) {
	return c.facts(ctx, id, nil)
}

func (c *Cluster) facts(ctx context.Context, id store.JobID, nomadErr error) (facts *Facts, err error) {
	facts = &Facts{ID: id, NomadErr: nomadErr}
	// Nomad is asked first: once it calls the job dead, the record that is read next is final.
	if nomadErr == nil {
		facts.NomadErr = c.askNomad(ctx, facts)
		if facts.NomadErr != nil {
			facts.Job, facts.Allocs = nil, nil
		}
	}
	if facts.Keys, err = c.Snapshot(ctx, id); err != nil {
		return nil, err
	}
	if facts.Yield, err = c.Yield(ctx, id, facts.Job); err != nil {
		return nil, err
	}
	switch {
	case !Empty(facts.Keys):
	case facts.NomadErr != nil:
		return nil, fmt.Errorf("job %q has no keys in Consul, and %w", id.Job, facts.NomadErr)
	default:
		err = facts.checkElastic()
	}
	return facts, err
}

// NomadFacts is Facts without the keys, for a job that Nomad must have.
func (c *Cluster) NomadFacts(ctx context.Context, id store.JobID) (facts *Facts, err error) {
	facts = &Facts{ID: id}
	if facts.Job, err = c.Job(ctx, id); err == nil {
		err = facts.checkElastic()
	}
	if err == nil {
		facts.Allocs, err = c.Allocations(ctx, id)
	}
	return facts, err
}

// ConsulFacts is Facts without asking Nomad, for a job that must have keys.
func (c *Cluster) ConsulFacts(ctx context.Context, id store.JobID) (*Facts, error) {
	keys, err := c.Snapshot(ctx, id)
	if err == nil && Empty(keys) {
		err = fmt.Errorf("%w %q: Consul has no keys under %s", ErrNoJob, id.Job, id.Dir(c.Prefix))
	}
	return &Facts{ID: id, Keys: keys, NomadErr: errors.New("this form of the command does not ask Nomad")}, err
}

func (f *Facts) checkElastic() error {
	switch {
	case f.Job == nil:
		return NoJob(f.ID)
	case len(nomadjob.Slots(f.Job)) == 0:
		return fmt.Errorf("%w %q: none of that job's tasks has driver = %q", ErrNoJob, f.ID.Job, nomadjob.DriverName)
	}
	return nil
}

// Stage says whether the job has ended. It means nothing if NomadErr is set.
func (f *Facts) Stage() nomadjob.Stage {
	return nomadjob.StageOf(nomadjob.Evidence{
		Job: f.Job, Yielded: f.Yield.State == queue.Yielded, Running: slices.ContainsFunc(f.Allocs, nomadjob.Live),
	})
}

// Ended reports whether the job is known to have ended, and its allocations with it.
func (f *Facts) Ended() bool { return f.NomadErr == nil && f.Stage().Ended() }

// activeInNomad goes by Nomad's own view, which is all that is known before Consul has been read.
func (f *Facts) activeInNomad() bool {
	return nomadjob.StageOf(nomadjob.Evidence{Job: f.Job}) == nomadjob.Active
}

func (c *Cluster) askNomad(ctx context.Context, facts *Facts) (err error) {
	facts.Job, err = c.Job(ctx, facts.ID)
	if facts.Job == nil || len(nomadjob.Slots(facts.Job)) == 0 {
		return err
	}
	if facts.activeInNomad() {
		view, err := nomadjob.Read(ctx, c.Nomad, facts.ID.Namespace, facts.ID.Job)
		if client.KindOf(err) == client.JobGone {
			facts.Job = nil
			return nil
		}
		if err != nil {
			return NomadError(err, facts.ID.Namespace, "read-job")
		}
		facts.Blocked, facts.BlockedBy, facts.Scheduling = view.Blocked, view.BlockedBy, view.Scheduling
	}
	facts.Allocs, err = c.Allocations(ctx, facts.ID)
	return err
}

// Run returns the record of the job's present run. It returns nil if there is none, or if the
// record is what an earlier run left behind.
func (f *Facts) Run() *run.Run {
	record := f.Keys.Run
	if record == nil || f.Job == nil {
		return record
	}
	if record.Job.CreateIndex != *f.Job.CreateIndex {
		return nil
	}
	newer := func(alloc *nomad.AllocationListStub) bool { return alloc.JobVersion > record.Job.Version }
	runAgain := *f.Job.Version > record.Job.Version && !*f.Job.Stop &&
		(f.activeInNomad() || slices.ContainsFunc(f.Allocs, newer))
	if record.Phase.Over() && runAgain {
		return nil
	}
	return record
}

// Listing is the elastic jobs of the cluster's namespace.
type Listing struct {
	Jobs []*Facts
	// NomadErr is set if only the jobs that have keys in Consul could be found.
	NomadErr error
}

// List reads every elastic job.
func (c *Cluster) List(ctx context.Context) (Listing, error) {
	ids, err := c.Recorded(ctx)
	if err != nil {
		return Listing{}, err
	}
	unrecorded, nomadErr := c.candidates(ctx)
	ids = append(ids, unrecorded...)
	slices.SortFunc(ids, compareIDs)

	listing := Listing{NomadErr: nomadErr}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(Parallel)
	for _, id := range slices.Compact(ids) {
		group.Go(func() error {
			facts, err := c.facts(ctx, id, nomadErr)
			if errors.Is(err, ErrNoJob) {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			listing.Jobs = append(listing.Jobs, facts)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Listing{}, err
	}
	slices.SortFunc(listing.Jobs, func(a, b *Facts) int { return compareIDs(a.ID, b.ID) })
	return listing, nil
}

func compareIDs(a, b store.JobID) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Job, b.Job))
}

// Recorded lists the namespace's jobs that have keys in Consul.
func (c *Cluster) Recorded(ctx context.Context) ([]store.JobID, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	ids, err := store.List(ctx, c.Consul, c.Prefix)
	if err == nil && len(ids) == 0 {
		err = store.Probe(ctx, c.Consul, c.Prefix)
	}
	return slices.DeleteFunc(ids, func(id store.JobID) bool {
		return c.Namespace != nomad.AllNamespacesNamespace && id.Namespace != c.Namespace
	}), c.ConsulError(err, "read")
}

// candidates lists the jobs that may be elastic and yet have no keys: those that are still to
// start, or failed to. Nomad's listing does not name drivers.
func (c *Cluster) candidates(ctx context.Context) ([]store.JobID, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTime)
	defer cancel()
	stubs, _, err := c.Nomad.Jobs().List(Query(ctx, c.Namespace))
	var ids []store.JobID
	for _, stub := range stubs {
		template := stub.Periodic || stub.ParameterizedJob
		if !template && (stub.Status != nomadjob.StatusDead || hasFailures(stub.JobSummary)) {
			ids = append(ids, store.JobID{Namespace: stub.Namespace, Job: stub.ID})
		}
	}
	return ids, NomadError(err, c.Namespace, "list-jobs")
}

func hasFailures(summary *nomad.JobSummary) bool {
	if summary != nil {
		for _, group := range summary.Summary {
			if group.Failed > 0 {
				return true
			}
		}
	}
	return false
}
