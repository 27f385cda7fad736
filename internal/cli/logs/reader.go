package logs

import (
	"context"
	"fmt"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/base/retry"
	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/core/run"
)

const (
	// Nomad can follow a file, but not across a rename, so followers poll: less often in a big job.
	minPause       = 250 * time.Millisecond
	pausePerSource = 10 * time.Millisecond
	// maxRetryPause bounds what is added while nothing can be read.
	maxRetryPause = 4 * time.Second
)

// Reader reads the logs of one job's workers, a round at a time.
type Reader struct {
	Client *nomad.Client
	Filter Filter
	Emit   func(Line)
	// Warn is called once for each error that leaves lines out.
	Warn func(string)

	sources map[allocTask]*source
	open    int
	// answered is true if Nomad has answered since the last Pause.
	answered bool
	backoff  *retry.Backoff
}

type allocTask struct{ alloc, task string }

// Read passes on the lines that are new since the last call. It fails only for a refused token.
func (r *Reader) Read(ctx context.Context, facts *remote.Facts) error {
	sources := r.due(facts)
	r.open = len(sources)
	merge(ctx, sources, r.Filter, r.Emit)
	r.Filter.Tail = nil
	anyRead := slices.ContainsFunc(sources, func(s *source) bool { return s.err == nil })
	r.answered = facts.NomadErr == nil && (len(sources) == 0 || anyRead)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	for _, s := range sources {
		if client.Refused(s.err) {
			return s.err
		}
		if s.err != nil && s.err.Error() != s.warned {
			s.warned = s.err.Error()
			r.Warn(fmt.Sprintf("the logs of %s cannot be read: %v", s.label, s.err))
		}
		for _, c := range s.cursors {
			if c.skipped {
				c.skipped = false
				r.Warn(fmt.Sprintf("lines of %s in %s were deleted before they could be read", c.name, s.label))
			}
		}
		s.readToEnd = s.ended
	}
	return nil
}

// Pause is how long a follower should wait before the next round. It backs off after rounds in
// which every source failed, or in which the follower did not get as far as Read.
func (r *Reader) Pause() time.Duration {
	if r.backoff == nil {
		r.backoff = retry.New(minPause, maxRetryPause)
	}
	pause := max(minPause, time.Duration(r.open)*pausePerSource)
	if !r.answered {
		return pause + r.backoff.Next()
	}
	r.answered = false
	r.backoff.Reset()
	return pause
}

// due returns the sources that may have something new.
func (r *Reader) due(facts *remote.Facts) (due []*source) {
	if r.sources == nil {
		r.sources = map[allocTask]*source{}
	}
	if facts.Job == nil {
		return nil
	}
	slots := nomadjob.Slots(facts.Job)
	for _, alloc := range facts.Allocs {
		for _, slot := range slots {
			task := alloc.TaskStates[slot.Task]
			if slot.Group != alloc.TaskGroup || task == nil || task.StartedAt.IsZero() || (r.Filter.Alloc != "" && r.Filter.Alloc != alloc.ID) {
				continue
			}
			key := allocTask{alloc.ID, slot.Task}
			s := r.sources[key]
			if s == nil {
				if fromEarlierRun(facts, alloc, task) {
					continue
				}
				s = &source{
					folder:  allocFolder{r.Client, facts.ID.Namespace, alloc.ID, slot.Task},
					label:   fmt.Sprintf("allocation %s on %s", report.ShortID(alloc.ID), alloc.NodeName),
					cursors: map[string]*cursor{},
				}
				r.sources[key] = s
			}
			s.ended = !nomadjob.Live(alloc)
			if !s.readToEnd || !s.ended {
				due = append(due, s)
			}
		}
	}
	return due
}

// fromEarlierRun leaves out the allocations of a job's earlier runs, whose generations have the same numbers.
func fromEarlierRun(facts *remote.Facts, alloc *nomad.AllocationListStub, task *nomad.TaskState) bool {
	record := facts.Run()
	switch {
	case nomadjob.Live(alloc):
		return false
	case record == nil:
		return alloc.JobVersion < *facts.Job.Version && !*facts.Job.Stop
	case slices.ContainsFunc(record.Generation.Seats, func(seat run.Seat) bool { return seat.Alloc == alloc.ID }),
		record.LastFailure != nil && record.LastFailure.Alloc == alloc.ID:
		return false
	}
	return !task.FinishedAt.IsZero() && task.FinishedAt.Before(record.Began)
}
