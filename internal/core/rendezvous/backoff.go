package rendezvous

import (
	"fmt"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

const (
	// QuickTime is how soon a failure must end a generation to follow on from the failure before.
	// Slower ones space themselves out.
	QuickTime = 10 * time.Second
	// The second failure in a row waits firstBackoff, and each further one twice as long. So the
	// default budget of three restarts outlasts a fault of nine seconds.
	firstBackoff = 3 * time.Second
	maxBackoff   = time.Minute
)

// countQuickFailures notes whether the generation ended in a failure, and returns how long to wait for that.
func (c *coordinator) countQuickFailures(failed bool) time.Duration {
	if n := len(c.stored.History); n > 0 && c.stored.History[n-1].Ended.Sub(c.stored.History[n-1].Began) >= QuickTime {
		c.next.QuickFailures = 0
	}
	if !failed {
		return 0
	}
	c.next.QuickFailures++
	if c.next.QuickFailures < 2 {
		return 0
	}
	const maxDoublings = 8
	return min(firstBackoff<<min(c.next.QuickFailures-2, maxDoublings), maxBackoff)
}

// backoff returns how long after the incident these members may start, and says so in words.
func (c *coordinator) backoff(members []*peer) (time.Duration, string) {
	incident := c.next.Incident
	if incident == nil || incident.Backoff <= 0 ||
		slices.ContainsFunc(members, func(p *peer) bool { return !p.Has(run.RestartBackoff) }) {
		return 0, ""
	}
	return incident.Backoff, fmt.Sprintf("a back-off of %s, as %d failures came in quick succession",
		incident.Backoff, c.next.QuickFailures)
}
