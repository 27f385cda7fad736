// Package janitor deletes the keys of jobs that ended long ago.
//
// An ended run's record is what tells a late allocation to start nothing. So keys go only when
// Nomad can place no more allocations for that run: the job is gone, or stopped, or another has its name.
package janitor

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

const (
	// DefaultKeep is how long an ended job's keys stay.
	DefaultKeep = 24 * time.Hour
	// sweepsPerKeep is how often all the drivers together sweep in that time.
	sweepsPerKeep = 8
	sweepTime     = 10 * time.Minute
)

// ParseKeep reads the keep_ended setting. Empty is the default, and "0" keeps keys for ever.
func ParseKeep(text string) (time.Duration, error) {
	if text == "" {
		return DefaultKeep, nil
	}
	keep, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || (keep != 0 && keep < time.Second) {
		return 0, fmt.Errorf(`keep_ended = %q: want a duration of at least "1s", or "0" for ever`, text)
	}
	return keep, nil
}

// Janitor sweeps on behalf of one driver. The drivers take turns.
type Janitor struct {
	Consul *consul.Client
	Nomad  *nomad.Client
	Prefix string
	Keep   time.Duration
}

// Run sweeps at random intervals until ctx ends. current is asked each time, as tokens may be renewed.
func Run(ctx context.Context, keep time.Duration, current func() (Janitor, error), log hclog.Logger) {
	period := keep / sweepsPerKeep
	for keep > 0 && wake.Sleep(ctx, period/2+rand.N(period)) {
		j, err := current()
		var deleted []store.JobID
		if err == nil {
			deleted, err = j.Sweep(ctx, time.Now())
		}
		for _, id := range deleted {
			log.Info("deleted the keys of an ended job", "namespace", id.Namespace, "job", id.Job)
		}
		if err != nil {
			log.Warn("collecting the keys of ended jobs", "error", err)
		}
	}
}

// Sweep deletes what is due, unless another driver has swept lately. If it cannot tell whether a
// job has ended, it leaves that job's keys and goes on.
func (j Janitor) Sweep(ctx context.Context, now time.Time) (deleted []store.JobID, err error) {
	ctx, cancel := context.WithTimeout(ctx, sweepTime)
	defer cancel()
	book, ourTurn, err := j.takeTurn(ctx, now)
	if !ourTurn {
		return nil, err
	}
	ids, err := store.List(ctx, j.Consul, j.Prefix)
	if err != nil {
		return nil, err
	}
	earlier := book.Idle
	book.Idle = map[string]idleEntry{}
	var errs []error
	for _, id := range ids {
		name := id.Dir("")
		entry, gone, err := j.sweepJob(ctx, id, earlier[name], now)
		if err != nil {
			errs = append(errs, fmt.Errorf("job %q in namespace %q: %w", id.Job, id.Namespace, err))
		}
		if gone {
			deleted = append(deleted, id)
		} else if entry.Index != 0 && len(book.Idle) < maxIdleEntries {
			book.Idle[name] = entry
		}
	}
	_, err = j.save(ctx, &book)
	return deleted, errors.Join(append(errs, err)...)
}

// sweepJob deletes one job's keys if they are due. Otherwise it returns what to remember of them.
func (j Janitor) sweepJob(
	ctx context.Context, id store.JobID, before idleEntry, now time.Time,
) (entry idleEntry, deleted bool, err error) {
	job := store.Open(j.Consul, j.Prefix, id)
	keys, index, err := job.ReadAll(ctx, 0)
	if err != nil {
		return before, false, err
	}
	if store.Alive(keys) || keys.Newer {
		return idleEntry{}, false, nil
	}
	var since time.Time
	switch {
	case keys.Run != nil && keys.Run.Phase.Over() && !keys.Run.Ended.After(now):
		since = keys.Run.Ended
	case before.Index == index && !before.Since.After(now):
		// The record of a stopped run has no time of ending, and Consul keeps no times.
		entry, since = before, before.Since
	default:
		entry, since = idleEntry{Index: index, Since: now}, now
	}
	if now.Sub(since) < j.Keep {
		return entry, false, nil
	}
	if done, err := j.nomadIsDone(ctx, id, keys.Run); !done {
		return entry, false, err
	}
	deleted, err = job.Delete(ctx, keys.Index)
	return entry, deleted, err
}

// nomadIsDone reports whether Nomad can place no more allocations for the run, which may be nil.
func (j Janitor) nomadIsDone(ctx context.Context, id store.JobID, record *run.Run) (bool, error) {
	job, err := nomadjob.LookUp(ctx, j.Nomad, id.Namespace, id.Job)
	if err != nil {
		return false, err
	}
	replaced := job != nil && record != nil && record.Job.CreateIndex != *job.CreateIndex
	return replaced || nomadjob.StageOf(nomadjob.Evidence{Job: job}).Final(), nil
}
