package check

import (
	"slices"
	"time"
)

// resumed returns the state that the first of the workers began from, or nil if none got so far.
func (g generation) resumed() *Mark {
	for _, w := range g {
		if w.Resumed != nil {
			return w.Resumed
		}
	}
	return nil
}

// reached is the most steps that any of the workers had behind it.
func (g generation) reached() int {
	if from := g.resumed(); from != nil {
		return max(from.Step, g.lastStep())
	}
	return 0
}

// had reports whether a worker came by a state through its own step, or made the state that training begins with.
func (w *Worker) had(state Mark) bool {
	same := func(m Mark) bool { return m.Step == state.Step && m.State == state.State }
	return slices.ContainsFunc(w.Steps, same) || state.Step == 0 && w.Resumed != nil && same(*w.Resumed)
}

func (c *checker) oneRealState(g generation, earlier []generation) {
	from := g.resumed()
	if from == nil {
		return
	}
	for _, w := range g {
		if own := w.Resumed; own != nil && (own.Step != from.Step || own.State != from.State) {
			c.fail("guarantee 13", own.At, "%v resumed from %v, and a peer from %v", w, own, from)
		}
	}
	first := from.Step == 0 && !slices.ContainsFunc(earlier, func(old generation) bool { return old.resumed() != nil })
	if !first && !slices.ContainsFunc(slices.Concat(earlier...), func(w *Worker) bool { return w.had(*from) }) {
		c.fail("guarantee 13", from.At, "generation %d resumed from %v, which no earlier one had", g.first().Generation, from)
	}
}

// noWorkLost takes the generation that was training when a round began, and then those that the round caused.
func (c *checker) noWorkLost(round Round, generations []generation) {
	planned := round.only(func(k Kind) bool { return k.Resize() || k.Harmless() })
	for i, g := range generations {
		from := g.resumed()
		if i == 0 || from == nil {
			continue
		}
		if from.Step < round.Durable {
			c.fail("progress", from.At, "generation %d resumed at step %d, before the copy of step %d in state.dir",
				g.first().Generation, from.Step, round.Durable)
		}
		for _, old := range slices.Backward(generations[:i]) {
			lost, most := old.reached()-from.Step, int(g.first().Generation-old.first().Generation)
			if planned {
				most = 0
			}
			if lost > most && (planned || slices.ContainsFunc(old, func(w *Worker) bool { return round.spares(w, g, from.At) })) {
				c.fail("guarantee 14", from.At, "%v lost %d steps, not %d at most: generation %d reached step %d, and generation %d resumed at %d",
					round.Faults, lost, most, old.first().Generation, old.reached(), g.first().Generation, from.Step)
				break
			}
		}
	}
}

// spares reports whether a worker had the state, and its member was there to pass it on to a later generation.
func (r Round) spares(w *Worker, next generation, until time.Time) bool {
	return w.Resumed != nil && !slices.ContainsFunc(r.Faults, func(f Fault) bool {
		scaledAway := f.Kind == Scale && !slices.Contains(next.first().Seats, w.Seat)
		return f.At.Before(until) && (scaledAway || f.Host == w.Host && !f.Kind.Harmless())
	})
}

// stepsLost sums what each generation had to do again.
func stepsLost(generations []generation) (total, most int) {
	reached := 0
	for _, g := range generations {
		if from := g.resumed(); from != nil {
			lost := max(reached-from.Step, 0)
			total, most, reached = total+lost, max(most, lost), g.reached()
		}
	}
	return total, most
}
