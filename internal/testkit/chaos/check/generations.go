package check

import (
	"slices"
	"time"
)

// wakeAllowance is how long after an outage's repair its member may still have stale workers.
// It covers TCP's retransmissions, Consul's gossip and failure_grace.
const wakeAllowance = 20 * time.Second

func (c *checker) oneWorld(g generation) {
	first := g.first()
	ranks := map[int]bool{}
	for _, w := range g {
		switch {
		case w.Size != first.Size || w.Master != first.Master || w.Restarts != first.Restarts || !slices.Equal(w.Seats, first.Seats):
			c.fail("guarantee 1", w.Began, "%v saw %+v, and %v saw %+v", first, first.Assignment, w, w.Assignment)
		case w.Size != len(w.Seats) || w.Rank < 0 || w.Rank >= w.Size || w.Seats[w.Rank] != w.Seat:
			c.fail("guarantee 1", w.Began, "%v has no such seat in a world of %d: %v", w, w.Size, w.Seats)
		case ranks[w.Rank]:
			c.fail("guarantee 1", w.Began, "%v was started twice", w)
		}
		ranks[w.Rank] = true
	}
	if g.lastStep() > 0 && len(ranks) != first.Size {
		c.fail("guarantee 1", first.Began, "generation %d trained with %d of its %d ranks", first.Generation, len(ranks), first.Size)
	}
}

func (c *checker) sizeInRange(g generation) {
	if w := g.first(); len(w.Seats) < c.MinMembers || len(w.Seats) > c.MaxMembers {
		c.fail("guarantee 2", w.Began, "generation %d has %d members", w.Generation, len(w.Seats))
	}
}

func (c *checker) stopBarrier(g generation, earlier []generation) {
	for _, old := range slices.Concat(earlier...) {
		for _, w := range g {
			// A member that wakes must stop its stale worker before it starts another.
			if old.LastSeen.After(w.Began) && (old.Alloc == w.Alloc || !c.unreachable(old, w.Began)) {
				c.fail("guarantee 3", w.Began, "%v started, and %v lived %s longer", w, old, old.LastSeen.Sub(w.Began))
				break
			}
		}
	}
}

// unreachable reports whether an outage explains that a worker ran on from a moment until it was last seen.
func (c *checker) unreachable(w *Worker, from time.Time) bool {
	return slices.ContainsFunc(c.Rounds, func(round Round) bool {
		return w.LastSeen.Before(round.Repaired.Add(wakeAllowance)) && slices.ContainsFunc(round.Faults, func(f Fault) bool {
			return f.Kind.Outage() && f.Host == w.Host && f.At.Before(from) && round.holds(from)
		})
	})
}

// disturbed reports whether a host's member may have been lost, and so be a newcomer, between two moments.
func (c *checker) disturbed(host string, from, to time.Time) bool {
	return slices.ContainsFunc(c.Rounds, func(round Round) bool {
		return round.Ended.After(from) && slices.ContainsFunc(round.Faults, func(f Fault) bool {
			// When two members cannot hear each other, either may be the one to go.
			return f.At.Before(to) && (f.Kind == CutFromPeers || f.Host == host && (f.Kind.Outage() || f.Kind == KillAgent))
		})
	})
}

func (c *checker) survivorsKeepOrder(before, after *Worker) {
	// A generation in between, none of whose workers got as far as logging, may have moved anyone.
	if after.Generation != before.Generation+1 {
		return
	}
	var oldRanks, newRanks []int
	for oldRank, seat := range before.Seats {
		if newRank := slices.Index(after.Seats, seat); newRank >= 0 && !c.disturbed(seat.Host, before.Began, after.Began) {
			oldRanks, newRanks = append(oldRanks, oldRank), append(newRanks, newRank)
		}
	}
	var breach string
	switch {
	case len(oldRanks) == 0:
	case !slices.IsSorted(newRanks):
		breach = "survivors changed their order"
	case !slices.Contains(before.Seats, after.Seats[0]):
		breach = "rank 0 went to a newcomer"
	case len(before.Seats) == len(after.Seats) && oldRanks[0] == 0 && !slices.Equal(oldRanks, newRanks):
		breach = "a replacement moved a survivor"
	}
	if breach != "" {
		c.fail("guarantee 5", after.Began, "%s in generation %d: %v became %v", breach, after.Generation, before.Seats, after.Seats)
	}
}

func (c *checker) endedOnce() {
	last := c.generations[len(c.generations)-1]
	if len(last) != last.first().Size || last.lastStep() == 0 {
		c.fail("guarantee 7", last.first().Began, "the run ended in generation %d, which did not train", last.first().Generation)
	}
	for _, w := range last {
		if !w.Exited {
			c.fail("guarantee 7", w.LastSeen, "the run succeeded although %v did not reach its end", w)
		}
	}
}
