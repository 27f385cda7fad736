// Package queue breaks the deadlock of jobs that each hold part of the cluster while none has its
// minimum. The one with the lowest priority, or else the youngest, yields: it is scaled to 0, and
// back later.
//
// A job must never be left at 0, so:
//
//   - The counts are stored in Consul, by check-and-set, before anything is scaled.
//   - Only the driver that wrote that record scales down, and only straight afterwards.
//   - Any driver may scale back up. It decides from the record and the job alone, so it does
//     not matter at which step another one died.
//   - Each scaling names the job's modify index, so it never overrides a change that it did not see.
package queue

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
)

// maxTimeAtZero is far below the 4 hours for which Nomad keeps a batch job that has nothing running.
const maxTimeAtZero = 30 * time.Minute

// Block is the plugin's "gang" block as typed. The zero value stands for an absent one.
type Block struct {
	Enabled    *bool  `json:"enabled"`
	YieldAfter string `json:"yield_after"`
	RetryAfter string `json:"retry_after"`
}

// Settings is a checked Block.
type Settings struct {
	// Enabled lets this driver make jobs yield. It brings them back either way.
	Enabled bool
	// YieldAfter is how long a job must be stuck.
	YieldAfter time.Duration
	// RetryAfter is the longest that a job stays at 0 the first time.
	RetryAfter time.Duration
}

// Settings checks the block and fills in its defaults.
func (b Block) Settings() (Settings, error) {
	yieldAfter, errYield := parseDuration("yield_after", cmp.Or(b.YieldAfter, "30s"))
	retryAfter, errRetry := parseDuration("retry_after", cmp.Or(b.RetryAfter, "2m"))
	return Settings{b.Enabled == nil || *b.Enabled, yieldAfter, retryAfter}, errors.Join(errYield, errRetry)
}

func parseDuration(field, text string) (time.Duration, error) {
	duration, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || duration < time.Second || duration > maxTimeAtZero {
		return 0, fmt.Errorf(`gang.%s = %q: want a duration from "1s" to "30m"`, field, text)
	}
	return duration, nil
}

// timeAtZero doubles with each time that the job has yielded.
func (s Settings) timeAtZero(attempt int) time.Duration {
	return min(s.RetryAfter<<min(max(attempt-1, 0), 16), maxTimeAtZero)
}
