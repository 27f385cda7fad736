package nomadjob

import (
	"context"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/base/retry"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/run"
)

const (
	// longestQuiet bounds how long a stream that has died in silence can hide a change.
	longestQuiet = 30 * time.Second
	// readPace bounds the load while many allocations change at once.
	readPace = 100 * time.Millisecond
	// maxPause is short, as a coordinator sees no change of the count meanwhile.
	firstPause, maxPause = 500 * time.Millisecond, 4 * time.Second
)

// Watch reports the job each time it may have changed, until ctx ends. While Nomad's API is away it
// reports nil with the reason.
//
// It follows Nomad's event stream. Blocking queries would not do, as Nomad counts one that was given
// up towards its limit on connections until the query's time is over.
func Watch(ctx context.Context, client *nomad.Client, namespace, jobID string, report func(*run.Job, error)) {
	changed := wake.New()
	go followEvents(ctx, client, namespace, jobID, changed)
	for backoff := retry.New(firstPause, maxPause); ; {
		changed.Clear()
		view, err := Read(ctx, client, namespace, jobID)
		if ctx.Err() != nil {
			return
		}
		report(view, err)
		if err != nil {
			backoff.Wait(ctx)
			continue
		}
		backoff.Reset()
		quiet, cancel := context.WithTimeout(ctx, longestQuiet)
		wake.Sleep(quiet, readPace)
		changed.Wait(quiet)
		cancel()
	}
}

// followEvents raises the signal for each event of the job, and for each try at getting the stream. So
// Watch polls where there is none: the servers may have it turned off, or the node's watches be in use.
func followEvents(ctx context.Context, client *nomad.Client, namespace, jobID string, changed wake.Signal) {
	job := []string{jobID}
	topics := map[nomad.Topic][]string{nomad.TopicJob: job, nomad.TopicEvaluation: job, nomad.TopicAllocation: job}
	// Starting with the oldest event that Nomad still has leaves no gap after a read.
	const fromOldest = 1
	for backoff := retry.New(firstPause, maxPause); ; {
		began := time.Now()
		events, err := client.EventStream().Stream(ctx, topics, fromOldest, options(ctx, namespace))
		changed.Raise()
		if err == nil {
			for range events {
				changed.Raise()
			}
		}
		// A proxy may cut off every long request, which is no reason to pause for long.
		if err == nil && time.Since(began) > maxPause {
			backoff.Reset()
		}
		if !backoff.Wait(ctx) {
			return
		}
	}
}
