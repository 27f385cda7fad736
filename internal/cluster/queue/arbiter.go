package queue

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/base/retry"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

const (
	// roundTimeout bounds the time between writing a record and scaling the job down.
	roundTimeout = 15 * time.Second
	// settleTime is how long a record must be unchanged before the driver that wrote it counts as gone.
	settleTime = 2 * roundTimeout
	// scanEvery is how often an idle driver looks for records that no driver looks after.
	scanEvery = time.Minute
	// staleAfter is when any driver may clear away the record of a job that is back.
	staleAfter = 24 * time.Hour
)

// Task is one of the driver's running tasks.
type Task struct {
	Job    store.JobID
	Member string
	// Notify sends a task event.
	Notify func(message string)
}

// Arbiter makes jobs yield and return. Each driver runs one.
type Arbiter struct {
	Settings Settings
	// Consul and Nomad are asked before each round, as tokens may be renewed.
	Consul func() (*consul.Client, error)
	Nomad  func() (*nomad.Client, error)
	Prefix string
	Logger hclog.Logger
	// Tasks returns the tasks to look after. It may leave out those whose workers are running.
	Tasks func() []Task

	// consul and nomad are the clients of this round.
	consul *consul.Client
	nomad  *nomad.Client
	// stuckSince holds the stuck jobs whose coordinator is here.
	stuckSince map[store.JobID]time.Time
	// skipUntil says when to read again the record of a run that was training.
	skipUntil map[store.JobID]time.Time
	// tracked holds the records that this driver looks after. Others only step in when one is overdue.
	tracked map[store.JobID]recordTimes
	scanned time.Time

	roundErrors, unreadableRecords warning
}

// recordTimes times a record by this machine's clock, as that of its writer may be off.
type recordTimes struct {
	index   uint64
	since   time.Time
	checked time.Time
}

// warning keeps an error that repeats from filling the log.
type warning struct{ last string }

func (w *warning) log(logger hclog.Logger, message string, err error) {
	if err != nil && err.Error() != w.last {
		logger.Warn(message, "error", err)
	}
	w.last = fmt.Sprint(err)
}

// Run works until ctx ends.
func (a *Arbiter) Run(ctx context.Context) {
	pace := min(a.Settings.YieldAfter/4, 5*time.Second)
	backoff := retry.New(2*pace, 6*pace)
	for {
		err := a.round(ctx)
		if ctx.Err() != nil {
			return
		}
		a.roundErrors.log(a.Logger, "checking which jobs should yield or return", err)
		// The jitter keeps the drivers of a cluster from asking at once.
		pause := pace/2 + rand.N(pace)
		if err != nil {
			pause = backoff.Next()
		} else {
			backoff.Reset()
		}
		if !wake.Sleep(ctx, pause) {
			return
		}
	}
}

func (a *Arbiter) round(ctx context.Context) error {
	var consulErr, nomadErr error
	a.consul, consulErr = a.Consul()
	a.nomad, nomadErr = a.Nomad()
	if err := errors.Join(consulErr, nomadErr); err != nil {
		return err
	}
	if a.tracked == nil {
		a.tracked = map[store.JobID]recordTimes{}
	}
	return errors.Join(withRoundTimeout(ctx, a.checkRecords), withRoundTimeout(ctx, a.checkTasks))
}

func withRoundTimeout(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	return work(ctx)
}

func (a *Arbiter) track(id store.JobID) {
	if _, found := a.tracked[id]; !found {
		a.tracked[id] = recordTimes{}
	}
}

// checkTasks makes a job yield once it has been stuck for long enough.
func (a *Arbiter) checkTasks(ctx context.Context) error {
	if !a.Settings.Enabled {
		return nil
	}
	waiting, err := a.waitingCoordinators(ctx)
	var lacking map[store.JobID][]string
	if err == nil && len(waiting) > 0 {
		lacking, err = a.shortages(ctx)
	}
	if err != nil {
		return err
	}
	before := a.stuckSince
	a.stuckSince = map[store.JobID]time.Time{}
	var errs []error
	for _, task := range waiting {
		if len(lacking[task.Job]) == 0 {
			continue
		}
		since, was := before[task.Job]
		if !was {
			since = time.Now()
		}
		a.stuckSince[task.Job] = since
		if time.Since(since) >= a.Settings.YieldAfter {
			errs = append(errs, a.yieldIfNeeded(ctx, task, lacking))
		}
	}
	return errors.Join(errs...)
}

// waitingCoordinators returns the tasks that coordinate a run with too few members. So one driver
// decides for each job, however large.
func (a *Arbiter) waitingCoordinators(ctx context.Context) ([]Task, error) {
	var waiting []Task
	runs := map[store.JobID]*run.Run{}
	skipped := map[store.JobID]time.Time{}
	defer func() { a.skipUntil = skipped }()
	for _, task := range a.Tasks() {
		if until := a.skipUntil[task.Job]; time.Now().Before(until) {
			skipped[task.Job] = until
			continue
		}
		record, read := runs[task.Job]
		if !read {
			var err error
			if record, err = a.readRun(ctx, task.Job); err != nil {
				return nil, err
			}
			runs[task.Job] = record
		}
		switch {
		case lacksMembers(record) && record.Coordinator.Member == task.Member:
			waiting = append(waiting, task)
		case record != nil && record.Phase == run.Running:
			skipped[task.Job] = time.Now().Add(2 * a.Settings.YieldAfter)
		}
	}
	return waiting, nil
}

// yieldIfNeeded makes a stuck job yield if another has the better right to the room.
func (a *Arbiter) yieldIfNeeded(ctx context.Context, task Task, lacking map[store.JobID][]string) error {
	// checkRecords reports the records that cannot be read, and a check-and-set protects them.
	records, err := Records(ctx, a.consul, a.Prefix)
	if records == nil {
		return err
	}
	all, err := a.contenders(ctx, lacking, records)
	self := slices.IndexFunc(all, func(c contender) bool { return c.JobID == task.Job })
	if self < 0 {
		return err
	}
	if rival, found := yieldTo(all[self], all, time.Now()); found {
		delete(a.stuckSince, task.Job)
		return a.yield(ctx, all[self], rival, records[task.Job], task.Notify)
	}
	return nil
}

// checkRecords brings jobs back, and clears away records that are of no more use.
func (a *Arbiter) checkRecords(ctx context.Context) error {
	if len(a.tracked) == 0 && time.Since(a.scanned) < scanEvery {
		return nil
	}
	records, err := Records(ctx, a.consul, a.Prefix)
	if records == nil {
		return err
	}
	// A driver that has just started may have written any record.
	restarted := a.scanned.IsZero()
	a.scanned = time.Now()
	maps.DeleteFunc(a.tracked, func(id store.JobID, _ recordTimes) bool { return records[id].index == 0 })
	// Reading again sooner or later would not help, so this is no failure of the round.
	a.unreadableRecords.log(a.Logger, "some yield records cannot be read", err)
	var errs []error
	for id, record := range records {
		overdue := time.Since(record.Until)
		if record.State == Yielded && (restarted || overdue > 0) || overdue > staleAfter {
			a.track(id)
		}
		if _, mine := a.tracked[id]; mine {
			errs = append(errs, a.checkRecord(ctx, record))
		}
	}
	return errors.Join(errs...)
}

func (a *Arbiter) checkRecord(ctx context.Context, record Record) error {
	seen := a.tracked[record.JobID]
	if seen.index != record.index {
		seen = recordTimes{index: record.index, since: time.Now()}
	}
	if record.State != Yielded && time.Since(seen.checked) < 2*a.Settings.YieldAfter {
		return nil
	}
	seen.checked = time.Now()
	a.tracked[record.JobID] = seen
	job, err := a.lookUpRegistration(ctx, record.Registration)
	if err != nil {
		return err
	}
	var rival *contender
	if record.State == Yielded {
		// A rival that cannot be read must not keep the job at 0 past its time.
		rival, err = a.lookUpRegistration(ctx, record.To.Registration)
		if err != nil && time.Now().Before(record.Until) {
			return err
		}
	}
	switch nextStep(record, job, rival, time.Since(seen.since) >= settleTime, time.Now()) {
	case forget:
		if record.State == Yielded {
			a.Logger.Info("a job that had yielded was stopped or removed, so it does not return", "job", record.Job)
		}
		if job != nil {
			a.removeTag(ctx, *job)
		}
		return a.remove(ctx, record)
	case restore:
		record.State = Returned
		if err := a.restore(ctx, record, *job, zeroed(record, *job)); err != nil {
			return err
		}
		a.Logger.Info(record.Describe(), "job", record.Job)
	}
	return nil
}
