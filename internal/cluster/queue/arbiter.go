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
	// settleTime is how long a record must have stood still before its author counts as gone.
	settleTime = 2 * roundTimeout
	// scanEvery is how often an idle driver looks for records that nobody tends.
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

// Arbiter is one driver's part in making jobs yield and return.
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
	// restUntil spares Consul the reads for runs that are training.
	restUntil map[store.JobID]time.Time
	// adopted holds the records that this driver tends. Others only step in when one is overdue.
	adopted map[store.JobID]sighting
	scanned time.Time

	roundErrors, unreadableRecords warning
}

// sighting times a record by this machine's clock, as the author's may be off.
type sighting struct {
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
	if a.adopted == nil {
		a.adopted = map[store.JobID]sighting{}
	}
	return errors.Join(bounded(ctx, a.tendRecords), bounded(ctx, a.watchTasks))
}

func bounded(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	return work(ctx)
}

func (a *Arbiter) adopt(id store.JobID) {
	if _, found := a.adopted[id]; !found {
		a.adopted[id] = sighting{}
	}
}

// watchTasks makes a job yield once it has been stuck for long enough.
func (a *Arbiter) watchTasks(ctx context.Context) error {
	if !a.Settings.Enabled {
		return nil
	}
	waiting, err := a.shortCoordinators(ctx)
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
			errs = append(errs, a.consider(ctx, task, lacking))
		}
	}
	return errors.Join(errs...)
}

// shortCoordinators returns the tasks that coordinate a run with too few members. So one driver
// speaks for each job, however large.
func (a *Arbiter) shortCoordinators(ctx context.Context) ([]Task, error) {
	var waiting []Task
	runs := map[store.JobID]*run.Run{}
	resting := map[store.JobID]time.Time{}
	defer func() { a.restUntil = resting }()
	for _, task := range a.Tasks() {
		if until := a.restUntil[task.Job]; time.Now().Before(until) {
			resting[task.Job] = until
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
		case short(record) && record.Coordinator.Member == task.Member:
			waiting = append(waiting, task)
		case record != nil && record.Phase == run.Running:
			resting[task.Job] = time.Now().Add(2 * a.Settings.YieldAfter)
		}
	}
	return waiting, nil
}

func (a *Arbiter) consider(ctx context.Context, task Task, lacking map[store.JobID][]string) error {
	// tendRecords reports the records that cannot be read, and a check-and-set protects them.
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

// tendRecords brings jobs back, and clears away records that are of no more use.
func (a *Arbiter) tendRecords(ctx context.Context) error {
	if len(a.adopted) == 0 && time.Since(a.scanned) < scanEvery {
		return nil
	}
	records, err := Records(ctx, a.consul, a.Prefix)
	if records == nil {
		return err
	}
	// A driver that has just started may be the author of any record.
	restarted := a.scanned.IsZero()
	a.scanned = time.Now()
	maps.DeleteFunc(a.adopted, func(id store.JobID, _ sighting) bool { return records[id].index == 0 })
	// Reading again sooner or later would not help, so this is no failure of the round.
	a.unreadableRecords.log(a.Logger, "some yield records cannot be read", err)
	var errs []error
	for id, record := range records {
		overdue := time.Since(record.Until)
		if record.State == Yielded && (restarted || overdue > 0) || overdue > staleAfter {
			a.adopt(id)
		}
		if _, mine := a.adopted[id]; mine {
			errs = append(errs, a.tendRecord(ctx, record))
		}
	}
	return errors.Join(errs...)
}

func (a *Arbiter) tendRecord(ctx context.Context, record Record) error {
	seen := a.adopted[record.JobID]
	if seen.index != record.index {
		seen = sighting{index: record.index, since: time.Now()}
	}
	if record.State != Yielded && time.Since(seen.checked) < 2*a.Settings.YieldAfter {
		return nil
	}
	seen.checked = time.Now()
	a.adopted[record.JobID] = seen
	job, err := a.lookUpRegistration(ctx, record.Registration)
	if err != nil {
		return err
	}
	var rival *contender
	if record.State == Yielded {
		// Not knowing of the rival must not keep the job away past its time.
		if rival, err = a.lookUpRegistration(ctx, record.To.Registration); err != nil && time.Now().Before(record.Until) {
			return err
		}
	}
	switch tend(record, job, rival, time.Since(seen.since) >= settleTime, time.Now()) {
	case forget:
		if record.State == Yielded {
			a.Logger.Info("a job that had yielded was stopped or removed, so it does not return", "job", record.Job)
		}
		if job != nil {
			a.unpin(ctx, *job)
		}
		return a.drop(ctx, record)
	case restore:
		record.State = Returned
		if err := a.restore(ctx, record, *job, zeroed(record, *job)); err != nil {
			return err
		}
		a.Logger.Info(record.Describe(), "job", record.Job)
	}
	return nil
}
