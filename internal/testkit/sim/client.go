package sim

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"time"

	"nomad-driver-elastic/internal/agent/member/loop"
	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

const (
	// The time-outs are those of package store.
	readTimeout  = rendezvous.NoticeTime
	writeTimeout = 10 * time.Second
	// resendTime is how long TCP may take to get a request through once a partition has ended.
	resendTime = 200 * ms
	// longestLatency is for one way, on a sound network.
	longestLatency = 20 * ms
)

var errNoAnswer = errors.New("no answer")

// client is the network between an agent and Consul, with the requests that are on it.
type client struct {
	connected bool
	// slowUntil is when the last delayed message arrives.
	slowUntil time.Duration

	// read is the latest one. It may be watching for a change, or be stuck in a partition.
	read                loop.Read
	watching, readStuck bool
	// stuckWrite resumes a write that is stuck in a partition, or is nil.
	stuckWrite *func()
}

// storeState is what reads returned at one time.
type storeState struct {
	head, full readAnswer
	// until is when a later state replaced it.
	until time.Duration
}

type readAnswer struct {
	snapshot *run.Snapshot
	index    uint64
}

func (s *storeState) answer(full bool) readAnswer {
	if full {
		return s.full
	}
	return s.head
}

func (a *agent) online() bool { return !a.w.consulDown && !a.has(NoConsul) && !a.dead }

func (a *agent) latency() time.Duration {
	if a.has(Slow) {
		latency := a.w.between(300*ms, 2500*ms)
		a.noteDelay(a.w.now + latency)
		return latency
	}
	return a.w.between(ms, longestLatency)
}

func (a *agent) replyLost() bool { return a.has(Slow) && a.w.oneIn(4) }

// stored answers the watches that a change in the store concerns.
func (w *World) stored() {
	const kept = 6
	var state storeState
	n := len(w.states)
	if n > 0 {
		state = w.states[n-1]
		if state.full.snapshot == w.store.Read(true) {
			return
		}
		w.states[n-1].until = w.now
	}
	w.lastIndex++
	state.full = readAnswer{w.store.Read(true), w.lastIndex}
	if head := w.store.Read(false); head != state.head.snapshot {
		state.head = readAnswer{head, w.lastIndex}
	}
	w.states = append(w.states[max(n-kept, 0):], state)
	for _, a := range w.agents {
		if !a.gone && a.client.watching {
			a.serveRead()
		}
	}
}

func (a *agent) Read(request loop.Read) {
	a.client.read = request
	a.serveRead()
}

// serveRead answers the latest read, or leaves it waiting.
func (a *agent) serveRead() {
	w, c := a.w, &a.client
	c.watching, c.readStuck = false, false
	if !a.online() {
		a.failRead(readTimeout)
		return
	}
	request, earlier := c.read, w.states[:len(w.states)-1]
	answer := w.states[len(earlier)].answer(request.Full)
	if answer.index == request.After {
		c.watching = true
		return
	}
	// A deposed leader answers from its own state for a moment.
	if len(earlier) > 0 && w.oneIn(25) {
		if old := pick(w.random, earlier...); w.now-old.until < 500*ms {
			answer = old.answer(request.Full)
			w.truth.disturbances++
		}
	}
	a.after(a.latency(), func() {
		if request == c.read {
			a.noteRead(answer.snapshot)
		}
		a.loop.ReadDone(request, answer.snapshot, answer.index, nil)
		a.advance()
	})
}

// failRead ends the latest read: at once if Consul is down, and else at its time-out if it is still stuck.
func (a *agent) failRead(timeout time.Duration) {
	c := &a.client
	request, refused := c.read, a.w.consulDown
	c.watching, c.readStuck = false, !refused
	if refused {
		timeout = ms
	}
	a.after(timeout, func() {
		if c.read == request && (refused || c.readStuck) {
			c.readStuck = false
			a.loop.ReadDone(request, nil, 0, errNoAnswer)
			a.advance()
		}
	})
}

// watchConnection lets the requests in progress meet the start or the end of an outage or a partition.
func (a *agent) watchConnection() {
	w, c := a.w, &a.client
	if !a.online() {
		a.presence.refused = !a.has(NoConsul)
	}
	if c.connected == a.online() {
		return
	}
	c.connected = a.online()
	if !c.connected {
		a.presenceLosesConsul()
		if c.watching {
			a.failRead(w.between(writeTimeout, readTimeout))
		}
		return
	}
	a.presenceRegainsConsul()
	// A partition that lasted long enough to be noticed may have left the read's connection dead.
	readDied := a.presence.failing && w.oneIn(2)
	a.after(w.between(0, resendTime), func() {
		if c.readStuck && !readDied && a.online() {
			a.serveRead()
		}
		if resume := c.stuckWrite; resume != nil && a.online() {
			c.stuckWrite = nil
			(*resume)()
		}
	})
}

func (a *agent) Commit(session string, write run.Write) {
	number, _ := strconv.Atoi(session)
	a.sendWrite(func() { a.w.commit(a, Session(number), write) })
}

func (a *agent) Evict(entry run.Entry) { a.sendWrite(func() { a.w.evict(a, entry) }) }

// sendWrite carries a write to Consul, where apply takes effect, and the answer back.
func (a *agent) sendWrite(apply func()) {
	w, c := a.w, &a.client
	done := func(err error) {
		a.loop.WriteDone(err)
		a.advance()
	}
	var arrive func()
	arrive = func() {
		var err error
		switch {
		case a.online():
			apply()
			w.stored()
			if a.replyLost() {
				err = errNoAnswer
			}
		case w.consulDown:
			err = errNoAnswer
		default:
			c.stuckWrite = &arrive
			a.after(writeTimeout, func() {
				if c.stuckWrite == &arrive {
					c.stuckWrite = nil
					done(errNoAnswer)
				}
			})
			return
		}
		a.after(a.latency(), func() { done(err) })
	}
	w.after(a.latency(), arrive)
}

func (w *World) commit(by *agent, session Session, write run.Write) {
	before := w.Record()
	if w.Encode {
		data, err := json.Marshal(write.Run)
		write.Run = &run.Run{}
		if err != nil || json.Unmarshal(data, write.Run) != nil {
			w.fail("the run record does not survive JSON: %s", data)
		}
	}
	if w.store.Commit(by.self.ID, session, write) {
		w.logRecord(before, write.Run)
		w.checkRecord(write.Run)
	}
}

func (w *World) evict(by *agent, entry run.Entry) {
	by.lastEviction = w.now
	before := w.store.Read(true)
	w.store.Evict(entry)
	if before == w.store.Read(true) {
		return
	}
	w.logDetail("%s evicts %s", by.self.ID, entry.ID)
	if i := slices.IndexFunc(w.agents, func(a *agent) bool { return a.self.ID == entry.ID }); i >= 0 {
		w.agents[i].keyLost(w.agents[i].latency())
	}
}
