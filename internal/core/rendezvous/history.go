package rendezvous

import (
	"slices"

	"nomad-driver-elastic/internal/core/run"
)

// maxHistory bounds Run.History, which every member reads on every change.
const maxHistory = 10

// openGeneration adds the generation that has just formed to the history.
func (c *coordinator) openGeneration(cause run.Cause) {
	generation := &c.next.Generation
	period := run.Period{
		Generation: generation.Number, Members: len(generation.Seats), Workers: generation.WorldSize(),
		Began: c.now, Cause: cause, Reason: generation.Reason,
	}
	if n := len(c.next.History); n > 0 {
		period.Downtime = max(c.now.Sub(c.next.History[n-1].Ended), 0)
	}
	c.next.History = appendBounded(c.next.History, period, maxHistory)
}

// closeGeneration notes the end of the running generation.
func (c *coordinator) closeGeneration() {
	c.next.Trained = c.stored.TimeTraining(c.now)
	if n := len(c.stored.History); n > 0 {
		c.next.History = slices.Clone(c.stored.History)
		c.next.History[n-1].Ended = c.now
	}
}

// appendBounded returns a new list of the last limit items.
func appendBounded[T any](list []T, item T, limit int) []T {
	list = append(slices.Clip(list), item)
	return list[max(len(list)-limit, 0):]
}
