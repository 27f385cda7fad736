package driver

import (
	"context"
	"maps"
	"sync"
	"time"

	"nomad-driver-elastic/driver/internal/metrics"
	"nomad-driver-elastic/internal/cluster/store"
)

// failureRetention is how long a task's failure stays in the metrics. Its other series end with the task.
const failureRetention = time.Hour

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

// failureLog remembers which of the tasks that earlier scrapes saw have since failed.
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
			delete(l.watched, t)
			if t.result.Code != 0 {
				l.failed[t.Job] = time.Now()
			}
		default:
		}
	}
	maps.DeleteFunc(l.failed, func(_ store.JobID, at time.Time) bool { return time.Since(at) > failureRetention })
	return maps.Clone(l.failed)
}
