package nomadjob

import (
	"context"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/base/retry"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/run"
)

const (
	watchTime = time.Minute
	// readPace bounds the load while many allocations change at once.
	readPace = 100 * time.Millisecond
	// maxPause is short, as a coordinator sees no change of the count meanwhile.
	firstPause, maxPause = 500 * time.Millisecond, 4 * time.Second
)

// indexes are those of the job, its evaluations and its allocations.
type indexes [3]uint64

// Read returns what Nomad says of a job now.
func Read(ctx context.Context, client *nomad.Client, namespace, jobID string) (*run.Job, error) {
	view, _, err := read(ctx, client, namespace, jobID)
	return view, err
}

// Watch reports the job each time it changes, until ctx ends. While Nomad's API is away it
// reports nil with the reason.
func Watch(ctx context.Context, client *nomad.Client, namespace, jobID string, report func(*run.Job, error)) {
	backoff := retry.New(firstPause, maxPause)
	for ctx.Err() == nil {
		view, seen, err := read(ctx, client, namespace, jobID)
		if ctx.Err() != nil {
			return
		}
		report(view, err)
		readAt := time.Now()
		if err == nil && wake.Sleep(ctx, readPace) {
			err = awaitChange(ctx, client, namespace, jobID, seen)
		}
		// A proxy may cut off every long wait, which is no reason to pause.
		if err != nil && time.Since(readAt) < maxPause {
			backoff.Wait(ctx)
		} else {
			backoff.Reset()
		}
	}
}

// read asks in the order in which Nomad acts, so it sees the allocations of each finished evaluation.
func read(ctx context.Context, client *nomad.Client, namespace, jobID string) (*run.Job, indexes, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	job, jobMeta, err := client.Jobs().Info(jobID, options(ctx, namespace))
	if err != nil {
		return nil, indexes{}, explain(err, namespace)
	}
	evals, evalMeta, err := client.Jobs().Evaluations(jobID, options(ctx, namespace))
	if err != nil {
		return nil, indexes{}, explain(err, namespace)
	}
	allocs, allocMeta, err := client.Jobs().Allocations(jobID, false, options(ctx, namespace))
	if err != nil {
		return nil, indexes{}, explain(err, namespace)
	}
	view := &run.Job{Ref: ref(job), Slots: Slots(job)}
	view.BlockedBy, view.Blocked = unplaced(job, evals, allocs)
	view.Scheduling = slices.ContainsFunc(evals, func(eval *nomad.Evaluation) bool {
		return eval.Status == nomad.EvalStatusPending && (eval.TriggeredBy == "job-register" || eval.TriggeredBy == "job-scaling")
	})
	for _, alloc := range allocs {
		if !Live(alloc) {
			continue
		}
		entry := run.Alloc{ID: alloc.ID, Group: alloc.TaskGroup, Outgoing: alloc.DesiredStatus != nomad.AllocDesiredStatusRun}
		for _, task := range alloc.TaskStates {
			entry.Troubled = entry.Troubled || task.Restarts > 0 || task.Failed
		}
		view.Allocs = append(view.Allocs, entry)
	}
	return view, indexes{jobMeta.LastIndex, evalMeta.LastIndex, allocMeta.LastIndex}, nil
}

// awaitChange returns when the job, its evaluations or its allocations change, or after watchTime.
func awaitChange(ctx context.Context, client *nomad.Client, namespace, jobID string, seen indexes) error {
	ctx, cancel := context.WithTimeout(ctx, watchTime)
	defer cancel()
	after := func(index uint64) *nomad.QueryOptions {
		waiting := options(ctx, namespace)
		waiting.WaitIndex = index
		return waiting
	}
	done := make(chan error, len(seen))
	go func() { _, _, err := client.Jobs().Info(jobID, after(seen[0])); done <- err }()
	go func() { _, _, err := client.Jobs().Evaluations(jobID, after(seen[1])); done <- err }()
	go func() { _, _, err := client.Jobs().Allocations(jobID, false, after(seen[2])); done <- err }()
	err := <-done
	if ctx.Err() != nil {
		return nil
	}
	return err
}
