package sim

import (
	"container/heap"
	"math/rand/v2"
	"time"
)

const ms = time.Millisecond

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

type event struct {
	at    time.Duration
	order int
	do    func()
}

type agenda []*event

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(e any)   { *a = append(*a, e.(*event)) }

func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || (a[i].at == a[j].at && a[i].order < a[j].order)
}

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

// clock is true time, and the only source of chance.
type clock struct {
	now       time.Duration
	agenda    agenda
	scheduled int
	// dice is nil in a steady world, where everything takes its shortest time.
	dice *rand.Rand
}

func (c *clock) after(d time.Duration, do func()) {
	c.scheduled++
	heap.Push(&c.agenda, &event{c.now + d, c.scheduled, do})
}

// tick runs the next event, or else moves on to the deadline and reports false.
func (c *clock) tick(deadline time.Duration) bool {
	if len(c.agenda) == 0 || c.agenda[0].at > deadline {
		c.now = deadline
		return false
	}
	next := heap.Pop(&c.agenda).(*event)
	c.now = next.at
	next.do()
	return true
}

// between favours short times, so that one range yields both close races and long waits.
func (c *clock) between(shortest, longest time.Duration) time.Duration {
	if c.dice == nil {
		return shortest
	}
	share := c.dice.Float64()
	return shortest + time.Duration(share*share*float64(longest-shortest))
}

func (c *clock) oneIn(n int) bool { return c.dice != nil && c.dice.IntN(n) == 0 }

func pick[T any](dice *rand.Rand, from ...T) T { return from[dice.IntN(len(from))] }
