// Package retry spaces out the repeats of a request that failed.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"

	"nomad-driver-elastic/internal/base/wake"
)

// jitter is the share by which a pause may be shorter or longer, so that the members of a large run
// do not all return to a recovering server at once.
const jitter = 0.5

// Backoff gives pauses that double with each failure in a row. It is for one goroutine.
type Backoff struct{ pauses backoff.ExponentialBackOff }

// New returns pauses that begin around first, and are never above longest.
func New(first, longest time.Duration) *Backoff {
	highestMean := time.Duration(float64(longest) / (1 + jitter))
	return &Backoff{backoff.ExponentialBackOff{
		InitialInterval: min(first, highestMean), MaxInterval: highestMean, Multiplier: 2, RandomizationFactor: jitter,
	}}
}

// Next counts a failure, and returns how long to pause after it.
func (b *Backoff) Next() time.Duration { return b.pauses.NextBackOff() }

// Wait counts a failure and pauses. It reports false if ctx ended first.
func (b *Backoff) Wait(ctx context.Context) bool { return wake.Sleep(ctx, b.Next()) }

// Reset notes a success.
func (b *Backoff) Reset() { b.pauses.Reset() }
