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

type eventQueue []*event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *eventQueue) Push(e any)   { *q = append(*q, e.(*event)) }

func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || (q[i].at == q[j].at && q[i].order < q[j].order)
}

func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

// clock is true time, and the only source of chance.
type clock struct {
	now       time.Duration
	events    eventQueue
	scheduled int
	// random is nil in a steady world, where everything takes its shortest time.
	random *rand.Rand
}

func (c *clock) after(d time.Duration, do func()) {
	c.scheduled++
	heap.Push(&c.events, &event{c.now + d, c.scheduled, do})
}

// tick runs the next event, or else moves on to the deadline and reports false.
func (c *clock) tick(deadline time.Duration) bool {
	if len(c.events) == 0 || c.events[0].at > deadline {
		c.now = deadline
		return false
	}
	next := heap.Pop(&c.events).(*event)
	c.now = next.at
	next.do()
	return true
}

// between favours short times, so that one range yields both close races and long waits.
func (c *clock) between(shortest, longest time.Duration) time.Duration {
	if c.random == nil {
		return shortest
	}
	share := c.random.Float64()
	return shortest + time.Duration(share*share*float64(longest-shortest))
}

func (c *clock) oneIn(n int) bool { return c.random != nil && c.random.IntN(n) == 0 }

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }
