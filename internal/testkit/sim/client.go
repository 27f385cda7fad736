package sim

import (
	"encoding/json"
	"reflect"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// retryAfter is store.RetryAfter.
const retryAfter = 200 * ms

// client is an agent's side of Consul: its reader, its presence and its writer.
type client struct {
	connected                  bool
	readErr, keyErr, commitErr bool

	// slowUntil is when the last delayed message arrives.
	slowUntil time.Duration

	request  int
	watching bool
	// readSession is the session that the agent had when it asked for what it sees.
	readSession Session

	session    Session
	published  run.Report
	keyIntact  bool
	publishing bool
	expiry     int

	writing   bool
	retrying  bool
	lastIndex uint64
	lastWrite time.Duration
}

func (c *client) outage() string {
	if c.readErr || c.keyErr || c.commitErr {
		return "no answer"
	}
	return ""
}

type staleRead struct {
	head, full *run.Snapshot
	// until is when a later state replaced it.
	until time.Duration
}

func (a *agent) online() bool { return !a.w.consulDown && !a.has(NoConsul) && !a.dead }

func (a *agent) latency() time.Duration {
	if a.has(Slow) {
		latency := a.w.between(300*ms, 2500*ms)
		a.client.slowUntil = max(a.client.slowUntil, a.w.now+latency)
		return latency
	}
	return a.w.between(ms, 20*ms)
}

func (a *agent) replyLost() bool { return a.has(Slow) && a.w.oneIn(4) }

// stored wakes the watches that a change concerns.
func (w *World) stored() {
	const kept = 6
	if n := len(w.reads); n == 0 || w.reads[n-1].full != w.store.Read(true) {
		if n > 0 {
			w.reads[n-1].until = w.now
		}
		w.reads = append(w.reads[max(n-kept, 0):], staleRead{head: w.store.Read(false), full: w.store.Read(true)})
	}
	for _, a := range w.agents {
		if !a.gone && a.client.watching && a.seen.Store != w.store.Read(a.do.Coordinate) {
			a.read()
		}
	}
}

// read replaces the request in progress, if any, with one that answers at once.
func (a *agent) read() {
	w, c := a.w, &a.client
	c.request++
	c.watching = false
	if !a.online() {
		return
	}
	request, session, snapshot := c.request, c.session, w.store.Read(a.do.Coordinate)
	// A deposed leader answers from its own state for a moment.
	if len(w.reads) > 1 && w.oneIn(25) {
		if old := pick(w.dice, w.reads[:len(w.reads)-1]...); w.now-old.until < 500*ms {
			if snapshot = old.head; a.do.Coordinate {
				snapshot = old.full
			}
		}
	}
	a.after(a.latency(), func() {
		if request != c.request {
			return
		}
		a.seen.Store, c.readSession, c.readErr, c.watching = snapshot, session, false, true
		if snapshot != w.store.Read(a.do.Coordinate) {
			a.read()
		}
		a.step()
	})
}

// watchConnection has the agent notice that Consul went or came back.
func (a *agent) watchConnection() {
	w, c := a.w, &a.client
	if c.connected == a.online() {
		return
	}
	if c.connected = a.online(); c.connected {
		a.after(w.between(0, retryAfter), a.read)
		a.keyLost(w.between(0, a.self.Policy.Lease/3))
		return
	}
	// A stopped Consul refuses at once. Across a partition, only a beat's time-out tells.
	refused, wait := w.consulDown, a.self.Policy.Lease
	if refused {
		wait = ms
	} else if a.has(Vouched) {
		// The local Consul agent takes the beats, so it is left to a write's or the watch's time-out.
		wait = w.between(10*time.Second, 40*time.Second)
	}
	a.after(wait, func() {
		if !a.online() {
			c.keyErr = true
			if refused {
				c.readErr = true
				a.read()
			}
			a.step()
		}
	})
}

// watchSession ends the session of an agent that no longer keeps it alive.
func (a *agent) watchSession() {
	w, c := a.w, &a.client
	vouched := a.has(Vouched) && a.has(NoConsul) && !a.dead && !a.has(Frozen|NoPeers)
	if !a.gone && !a.frozen && !a.has(NoConsul) || w.consulDown || vouched {
		c.expiry = 0
		return
	}
	if c.expiry != 0 {
		return
	}
	wait := a.self.Policy.Lease
	if a.dead || a.has(NoConsul) || a.has(Frozen) {
		// The local Consul agent is away too, so it is left to gossip.
		wait = w.between(2*wait, 30*time.Second)
	}
	expiry := w.scheduled + 1
	c.expiry = expiry
	w.after(wait, func() {
		if c.expiry == expiry {
			a.expire()
		}
	})
}

func (a *agent) expire() {
	a.w.note("%s's session ends", a.self.ID)
	if !a.gone && !a.frozen {
		a.w.noteTrouble()
	}
	a.w.store.Expire(a.self.ID)
	a.w.stored()
	a.keyLost(a.latency())
	a.w.noteReachability()
}

// keyLost has the agent write its key again.
func (a *agent) keyLost(noticeAfter time.Duration) {
	a.after(noticeAfter, func() {
		a.client.keyIntact = false
		a.publish()
	})
}

func (a *agent) publish() {
	w, c := a.w, &a.client
	if c.publishing || !a.online() || (c.keyIntact && reflect.DeepEqual(&c.published, &a.do.Publish)) {
		return
	}
	c.publishing, c.keyIntact, c.published = true, true, a.do.Publish
	w.after(a.latency(), func() {
		session := Session(0)
		if a.online() && !a.gone && (!a.frozen || w.store.Session(a.self.ID) != 0) {
			w.tellReport(a, &c.published)
			renewed := w.store.Session(a.self.ID) == 0
			session = w.store.Publish(run.Member{Profile: a.self, Report: c.published})
			w.stored()
			if renewed {
				w.noteReachability()
			}
		}
		failed := session == 0 || a.replyLost()
		a.after(a.latency(), func() { a.published(session, failed) })
	})
}

func (a *agent) published(session Session, failed bool) {
	c := &a.client
	news := failed != c.keyErr || session != c.session
	c.publishing, c.keyErr = false, failed
	if failed {
		a.keyLost(retryAfter)
	} else if c.session = session; news {
		a.read()
	}
	if news {
		a.step()
	} else {
		a.publish()
	}
}

// write tries the wanted write and evictions, and again until the watch shows their outcome.
func (a *agent) write() {
	w, c := a.w, &a.client
	write, evict, session := a.do.Write, a.do.Evict, c.readSession
	if c.writing || session == 0 || (write == nil && len(evict) == 0) || !a.online() {
		return
	}
	index := a.seen.Store.Index
	if wait := c.lastWrite + retryAfter - w.now; index == c.lastIndex && c.lastWrite > 0 && wait > 0 {
		if !c.retrying {
			c.retrying = true
			a.after(wait, func() { c.retrying = false; a.write() })
		}
		return
	}
	c.writing = true
	w.after(a.latency(), func() {
		arrived := a.online()
		if arrived {
			w.commit(a, session, write)
			w.evict(a, evict)
			w.stored()
		}
		failed := !arrived || a.replyLost()
		a.after(a.latency(), func() {
			c.lastIndex, c.lastWrite = index, w.now
			if !failed {
				c.writing = false
				a.write()
				return
			}
			c.commitErr = true
			a.step()
			a.after(retryAfter, func() { c.commitErr, c.writing = false, false; a.step() })
		})
	})
}

func (w *World) commit(by *agent, session Session, wanted *run.Write) {
	if wanted == nil {
		return
	}
	write, before := *wanted, w.Record()
	if w.Encode {
		write.Run = &run.Run{}
		data, err := json.Marshal(wanted.Run)
		if err != nil || json.Unmarshal(data, write.Run) != nil {
			w.fail("the run record does not survive JSON: %s", data)
		}
	}
	if w.store.Commit(by.self.ID, session, write) {
		w.tellRecord(before, write.Run)
		w.checkRecord(write.Run)
	}
}

func (w *World) evict(by *agent, entries []run.Entry) {
	for _, entry := range entries {
		before := w.store.Read(true)
		if w.store.Evict(entry); before == w.store.Read(true) {
			continue
		}
		w.note("%s evicts %s", by.self.ID, entry.ID)
		if i := slices.IndexFunc(w.agents, func(a *agent) bool { return a.self.ID == entry.ID }); i >= 0 {
			w.agents[i].keyLost(w.agents[i].latency())
		}
	}
}
