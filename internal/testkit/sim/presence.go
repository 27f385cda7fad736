package sim

import (
	"reflect"
	"strconv"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// These bound the pauses of store.Presence after a failure, as does a third of the lease.
const firstPublishPause, longestPublishPause = 100 * ms, 750 * ms

// presence is a model of store.Presence: a member's session and its own key.
type presence struct {
	session           Session
	failing           bool
	wanted, published run.Report
	// keyIntact is false once the member has noticed that its key is not as it published it.
	keyIntact  bool
	publishing bool
	// expiry identifies the scheduled end of the session, or is 0.
	expiry int
	pauses backoff
	// refused is true if the latest time without Consul ended as an outage, not as a partition.
	refused bool
}

func (a *agent) newPresence() presence {
	longest := min(longestPublishPause, a.self.Policy.Lease/3)
	return presence{pauses: backoff{clock: &a.w.clock, first: firstPublishPause, longest: longest}}
}

func (a *agent) Presence() (session string, err error) {
	if a.presence.session != 0 {
		session = strconv.Itoa(int(a.presence.session))
	}
	if a.presence.failing {
		err = errNoAnswer
	}
	return session, err
}

func (a *agent) Publish(report run.Report, status run.Status) {
	a.considerImage()
	a.w.steps++
	a.presence.wanted, a.status = report, status
	a.publish()
}

// presenceLosesConsul has the presence notice that Consul is out of reach.
func (a *agent) presenceLosesConsul() {
	// Across a partition, only a beat's time-out tells.
	wait := a.self.Policy.Lease
	if a.w.consulDown {
		wait = ms
	} else if a.has(KeepsSession) {
		// The local Consul agent takes the beats, so it is left to the time-out of another request.
		wait = a.w.between(writeTimeout, readTimeout)
	}
	a.after(wait, func() {
		if !a.online() {
			a.presence.failing = true
			a.changed()
		}
	})
}

// presenceRegainsConsul has the presence find Consul again: after a pause if its requests were refused, and with
// the next beat if they are stuck in a partition.
func (a *agent) presenceRegainsConsul() {
	longest := a.self.Policy.Lease / 3
	if a.presence.refused {
		longest = a.presence.pauses.longest
	}
	a.keyLost(a.w.between(0, longest))
}

// watchSession ends the session of an agent that no longer keeps it alive.
func (a *agent) watchSession() {
	w, p := a.w, &a.presence
	kept := a.has(KeepsSession) && a.has(NoConsul) && !a.dead && !a.has(Frozen|NoPeers)
	if !a.gone && !a.frozen && !a.has(NoConsul) || w.consulDown || kept {
		p.expiry = 0
		return
	}
	if p.expiry != 0 {
		return
	}
	wait := a.self.Policy.Lease
	if a.dead || a.has(NoConsul) || a.has(Frozen) {
		// The local Consul agent is away too, so it is left to gossip.
		wait = w.between(2*wait, 30*time.Second)
	}
	expiry := w.scheduled + 1
	p.expiry = expiry
	w.after(wait, func() {
		if p.expiry == expiry {
			a.expire()
		}
	})
}

func (a *agent) expire() {
	a.w.logDetail("%s's session ends", a.self.ID)
	if !a.gone && !a.frozen {
		a.w.noteDisturbance()
	}
	a.w.store.Expire(a.self.ID)
	a.w.stored()
	a.keyLost(a.latency())
	a.w.noteReachability()
}

// keyLost has the agent write its key again.
func (a *agent) keyLost(noticeAfter time.Duration) {
	a.after(noticeAfter, func() {
		a.presence.keyIntact = false
		a.publish()
	})
}

func (a *agent) publish() {
	w, p := a.w, &a.presence
	if p.publishing || !a.online() || (p.keyIntact && reflect.DeepEqual(&p.published, &p.wanted)) {
		return
	}
	p.publishing, p.keyIntact, p.published = true, true, p.wanted
	w.after(a.latency(), func() {
		session := Session(0)
		if a.online() && !a.gone && (!a.frozen || w.store.Session(a.self.ID) != 0) {
			renewed := w.store.Session(a.self.ID) == 0
			session = w.store.Publish(run.Member{Profile: a.self, Report: p.published})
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
	p := &a.presence
	changed := failed != p.failing || session != p.session
	p.publishing, p.failing = false, failed
	if failed {
		a.keyLost(p.pauses.Next())
	} else {
		p.session = session
		p.pauses.Reset()
	}
	if changed {
		a.changed()
	} else {
		a.publish()
	}
}
