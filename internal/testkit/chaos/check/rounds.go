package check

import "slices"

// quietOutsideRounds checks the time before the first fault and after the last.
func (c *checker) quietOutsideRounds() {
	for _, g := range c.generations {
		w := g.first()
		beforeFaults := len(c.Rounds) == 0 || w.Began.Before(c.Rounds[0].Began)
		if !beforeFaults && w.Began.After(c.Rounds[len(c.Rounds)-1].Ended) {
			c.fail("guarantee 7", w.Began, "generation %d started after the last fault was over", w.Generation)
		}
		if beforeFaults && w.Restarts > 0 {
			c.fail("guarantee 6", w.Began, "a restart was charged before any fault")
		}
	}
}

// checkRound compares the generation that was training when a round began with those that the round caused.
func (c *checker) checkRound(round Round) {
	var before generation
	var caused []generation
	for _, g := range c.generations {
		if began := g.first().Began; began.Before(round.Began) {
			before = g
		} else if round.holds(began) {
			caused = append(caused, g)
		}
	}
	if before == nil {
		c.fail("progress", round.Began, "no worker had started before %v", round.Faults)
		return
	}
	after := before
	if len(caused) > 0 {
		after = caused[len(caused)-1]
	}

	trained := slices.ContainsFunc(after.first().Steps, func(m Mark) bool { return m.At.After(round.Repaired) })
	if !trained {
		c.fail("guarantee 4", round.Ended, "the job did not train again after %v", round.Faults)
	}
	if round.only(Kind.Harmless) && len(caused) > 0 {
		c.fail("guarantee 9", after.first().Began, "%v restarted the workers", round.Faults)
	}
	c.chargedFairly(round, after.first().Restarts-before.first().Restarts)
	c.noWorkLost(round, append([]generation{before}, caused...))
}

// chargedFairly allows a restart for each killed worker. A kill with no other fault near it must cost exactly one.
func (c *checker) chargedFairly(round Round, charged int) {
	most := 0
	for _, f := range round.Faults {
		if f.Kind == KillWorker {
			most++
		}
	}
	least := 0
	if round.only(func(k Kind) bool { return k == KillWorker || k.Harmless() }) {
		least = min(most, 1)
	}
	if charged < least || charged > most {
		c.fail("guarantee 6", round.Ended, "%v cost %d restarts, not %d to %d", round.Faults, charged, least, most)
	}
}
