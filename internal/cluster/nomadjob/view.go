package nomadjob

import (
	"context"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/core/run"
)

// Read returns what Nomad says of a job now. It asks in the order in which Nomad acts, so it sees the
// allocations of each finished evaluation.
func Read(ctx context.Context, client *nomad.Client, namespace, jobID string) (*run.Job, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	job, _, err := client.Jobs().Info(jobID, options(ctx, namespace))
	if err != nil {
		return nil, explain(err, namespace)
	}
	evals, _, err := client.Jobs().Evaluations(jobID, options(ctx, namespace))
	if err != nil {
		return nil, explain(err, namespace)
	}
	allocs, _, err := client.Jobs().Allocations(jobID, false, options(ctx, namespace))
	if err != nil {
		return nil, explain(err, namespace)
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
	return view, nil
}
