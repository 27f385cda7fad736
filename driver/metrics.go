package driver

import (
	"context"
	"maps"
	"sync"
	"time"

	"nomad-driver-elastic/driver/internal/metrics"
	"nomad-driver-elastic/internal/cluster/store"
)

// failureMemory is how long the metrics tell of a failed task, whose other series end with it.
const failureMemory = time.Hour

func (d *driver) serveMetrics(ctx context.Context, s *settings) {
	if s.Metrics.Address == "" {
		return
	}
	var failures failureLog
	metrics.Serve(ctx, s.Metrics.Address, func(ctx context.Context) metrics.Node {
		tasks := d.liveTasks()
		node := metrics.Node{Members: make([]metrics.Member, len(tasks)), Failures: failures.update(tasks)}
		var asking sync.WaitGroup
		for i, t := range tasks {
			asking.Go(func() { node.Members[i] = t.measure(ctx) })
		}
		asking.Wait()
		return node
	}, d.log.Named("metrics"))
}

func (t *task) measure(ctx context.Context) metrics.Member {
	status, err := t.status(ctx)
	if err != nil {
		return metrics.Member{Job: t.Job, Activity: metrics.Unresponsive}
	}
	return metrics.Member{Job: t.Job, Activity: status.Status.Activity, Run: status.Run}
}

// failureLog learns how the tasks of earlier scrapes ended.
type failureLog struct {
	mu      sync.Mutex
	watched map[*task]bool
	failed  map[store.JobID]time.Time
}

func (l *failureLog) update(live []*task) map[store.JobID]time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watched == nil {
		l.watched, l.failed = map[*task]bool{}, map[store.JobID]time.Time{}
	}
	for _, t := range live {
		l.watched[t] = true
	}
	for t := range l.watched {
		select {
		case <-t.done:
			if delete(l.watched, t); t.result.Code != 0 {
				l.failed[t.Job] = time.Now()
			}
		default:
		}
	}
	maps.DeleteFunc(l.failed, func(_ store.JobID, at time.Time) bool { return time.Since(at) > failureMemory })
	return maps.Clone(l.failed)
}
