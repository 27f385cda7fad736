package main

import (
	"math/rand/v2"
	"slices"
	"time"

	"nomad-driver-elastic/internal/testkit/chaos/check"
)

// card is a kind of fault, and for a timed kill its moment.
type card struct {
	kind   check.Kind
	during check.Moment
}

// planned is one fault to come.
type planned struct {
	card
	// hosts is the order in which to look for a host that has something for the fault to hit.
	hosts []int
	// joins puts the fault in the same round as the one before, after a pause.
	joins bool
	pause time.Duration
	// A fault lasts for hold, or with untilLost until the job has dropped the member that it silenced.
	untilLost bool
	hold      time.Duration
	// cause picks what brings a hand-over about, and atSender which end of a fetch is killed.
	cause    int
	atSender bool
	retries  int
}

var kills = []check.Kind{check.KillWorker, check.KillAgent, check.KillMachine}

// shortDeck has each kind once, and each moment once.
func shortDeck(random *rand.Rand) (deck []card) {
	moments := random.Perm(len(check.Moments))
	for _, kind := range check.Kinds {
		deck = append(deck, card{kind: kind})
		if i := slices.Index(kills, kind); i >= 0 {
			deck[len(deck)-1].during = check.Moments[moments[i]]
		}
	}
	return deck
}

// fullDeck has each kind, and each kill at each moment besides.
func fullDeck() (deck []card) {
	for _, kind := range check.Kinds {
		deck = append(deck, card{kind: kind})
	}
	for _, kind := range kills {
		for _, moment := range check.Moments {
			deck = append(deck, card{kind, moment})
		}
	}
	return deck
}

// plan deals the faults like cards, so that even a short run has every kind and every moment.
func plan(random *rand.Rand, faults int) []planned {
	var list []planned
	for deck := shortDeck(random); len(list) < faults; deck = fullDeck() {
		random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, dealt := range deck {
			list = append(list, planned{
				card: dealt, hosts: random.Perm(hostCount),
				joins: random.IntN(5) < 3, pause: time.Duration(random.IntN(1000)) * time.Millisecond,
				untilLost: random.IntN(2) == 0, hold: time.Duration(200+random.IntN(3800)) * time.Millisecond,
				cause: random.Int(), atSender: random.IntN(2) == 0,
			})
		}
	}
	return list[:faults]
}
