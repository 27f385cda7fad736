package main

import (
	"math/rand/v2"
	"slices"
	"time"

	"nomad-driver-elastic/internal/testkit/chaos/check"
)

// planned is one fault to come.
type planned struct {
	kind check.Kind
	// hosts is the order in which to look for a host that has something for the fault to hit.
	hosts []int
	// joins puts the fault in the same round as the one before, after a pause.
	joins bool
	pause time.Duration
	// A fault lasts for hold, or with untilLost until the job has dropped the member that it silenced.
	untilLost bool
	hold      time.Duration
}

// plan deals the kinds of fault like cards, so that even a short run has them all.
func plan(random *rand.Rand, faults int) []planned {
	var list []planned
	var deck []check.Kind
	for range faults {
		if len(deck) == 0 {
			deck = slices.Clone(check.Kinds)
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		list = append(list, planned{
			kind: deck[0], hosts: random.Perm(hostCount),
			joins: random.IntN(5) < 3, pause: time.Duration(random.IntN(1000)) * time.Millisecond,
			untilLost: random.IntN(2) == 0, hold: time.Duration(200+random.IntN(3800)) * time.Millisecond,
		})
		deck = deck[1:]
	}
	return list
}
