// Package check holds what workers logged during a chaos run against the guarantees.
// Of what the driver wrote, it knows only the steps of the copies in state.dir.
package check

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// History is all that is known of a run.
type History struct {
	Workers                []*Worker
	Rounds                 []Round
	MinMembers, MaxMembers int
	// Finished is set if the script was told to finish and the job then ended.
	Finished bool
}

// generation is the workers that were given one number, in the order of their start.
type generation []*Worker

func (g generation) first() *Worker { return g[0] }

func (g generation) lastStep() (last int) {
	for _, w := range g {
		if len(w.Steps) > 0 {
			last = max(last, w.Steps[len(w.Steps)-1].Step)
		}
	}
	return last
}

func (h History) generations() []generation {
	byNumber := map[uint64]generation{}
	for _, w := range slices.SortedFunc(slices.Values(h.Workers), func(a, b *Worker) int { return a.Began.Compare(b.Began) }) {
		byNumber[w.Generation] = append(byNumber[w.Generation], w)
	}
	return slices.SortedFunc(maps.Values(byNumber), func(a, b generation) int { return cmp.Compare(a.first().Generation, b.first().Generation) })
}

// Summary says how much there was to check.
func (h History) Summary() string {
	generations := h.generations()
	if len(generations) == 0 {
		return "No worker kept a journal"
	}
	last := generations[len(generations)-1]
	lost, most := stepsLost(generations)
	return fmt.Sprintf("Checking the journals of %d workers in %d generations, with %d restarts and %d steps. Steps lost: %d, and %d at most at once",
		len(h.Workers), len(generations), last.first().Restarts, last.lastStep(), lost, most)
}

type checker struct {
	History
	generations []generation
	broken      []error
}

func (c *checker) fail(rule string, at time.Time, format string, args ...any) {
	c.broken = append(c.broken, fmt.Errorf("%s: at %s, %s", rule, at.Format("15:04:05.000"), fmt.Sprintf(format, args...)))
}

// Check returns an error for every breach.
func (h History) Check() error {
	c := &checker{History: h, generations: h.generations()}
	if len(c.generations) == 0 {
		return errors.New("no worker kept a journal")
	}
	for i, g := range c.generations {
		c.oneWorld(g)
		c.sizeInRange(g)
		c.stopBarrier(g, c.generations[:i])
		c.oneRealState(g, c.generations[:i])
		if i > 0 {
			c.survivorsKeepOrder(c.generations[i-1].first(), g.first())
		}
	}
	c.quietOutsideRounds()
	for _, round := range h.Rounds {
		c.checkRound(round)
	}
	if h.Finished {
		c.endedOnce()
	}
	return errors.Join(c.broken...)
}
