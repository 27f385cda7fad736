package remote

import (
	"context"
	"time"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/base/retry"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

const (
	watchTime = 30 * time.Second
	// The paces bound the load while many members write at once, as each change means reading again.
	jobPace  = 100 * time.Millisecond
	listPace = time.Second
	maxPause = 5 * time.Second
)

// WatchJob raises the signal whenever Consul or Nomad may have changed a job, until ctx ends.
func (c *Cluster) WatchJob(ctx context.Context, id store.JobID) wake.Signal {
	changed := wake.New()
	go c.watchKeys(ctx, id.Dir(c.Prefix), jobPace, changed)
	go nomadjob.Watch(ctx, c.Nomad, id.Namespace, id.Job, func(*run.Job, error) { changed.Raise() })
	return changed
}

// WatchAll is WatchJob for every job.
func (c *Cluster) WatchAll(ctx context.Context) wake.Signal {
	changed := wake.New()
	go c.watchKeys(ctx, c.Prefix+"/", listPace, changed)
	go watchIndex(ctx, listPace, changed, func(ctx context.Context, after uint64) (uint64, error) {
		options := Query(ctx, c.Namespace)
		options.WaitIndex, options.WaitTime = after, watchTime
		_, meta, err := c.Nomad.Jobs().List(options)
		if err != nil {
			return 0, err
		}
		return meta.LastIndex, nil
	})
	return changed
}

func (c *Cluster) watchKeys(ctx context.Context, dir string, pace time.Duration, changed wake.Signal) {
	watchIndex(ctx, pace, changed, func(ctx context.Context, after uint64) (uint64, error) {
		_, meta, err := c.Consul.KV().Keys(dir, "/", (&consul.QueryOptions{WaitIndex: after, WaitTime: watchTime}).WithContext(ctx))
		if err != nil {
			return 0, err
		}
		return meta.LastIndex, nil
	})
}

// blockingQuery waits for an index beyond after, unless that is 0. It returns 0 with an error.
type blockingQuery func(ctx context.Context, after uint64) (uint64, error)

// watchIndex repeats a query. It raises the signal after an error too, so that the reader reports it.
func watchIndex(ctx context.Context, pace time.Duration, changed wake.Signal, query blockingQuery) {
	backoff := retry.New(time.Second, maxPause)
	for index, pause := uint64(0), time.Duration(0); wake.Sleep(ctx, pause); changed.Raise() {
		request, cancel := context.WithTimeout(ctx, watchTime+RequestTime)
		var err error
		index, err = query(request, index)
		cancel()
		if err != nil {
			pause = backoff.Next()
		} else {
			pause = pace
			backoff.Reset()
		}
	}
}
