package rendezvous

import "time"

// clock holds the time of one step, and the earliest deadline that the step is still waiting for.
type clock struct{ now, wake time.Time }

// dueOrWake reports whether a deadline has passed. If not, it has the member step again then.
// Call it last in a condition, or the member wakes for nothing.
func (c *clock) dueOrWake(deadline time.Time) bool {
	if !c.now.Before(deadline) {
		return true
	}
	if c.wake.IsZero() || deadline.Before(c.wake) {
		c.wake = deadline
	}
	return false
}
