package rendezvous

import (
	"cmp"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// A session lives on while its machine reaches any Consul agent, even if no server. So a member
// that cannot use Consul says that on its beacon, and the others act on it after a lease.

// NoticeTime is how long a member with nothing to write may be cut off before its watch times out.
const NoticeTime = 40 * time.Second

// trouble is a stretch of time in which Consul has been of no use to the member.
type trouble struct {
	since, calmSince time.Time
	// index is that of the run record meanwhile.
	index uint64
}

// noteTrouble decides what the member's own beacon says.
func (t *turn) noteTrouble() {
	own, lease := &t.trouble, t.self.Policy.Lease
	if t.Store != nil && t.Store.Index != own.index {
		*own = trouble{index: t.Store.Index}
	}
	switch {
	case t.blind != "" || t.do.Write != nil || len(t.do.Evict) > 0:
		own.since, own.calmSince = cmp.Or(own.since, t.now), time.Time{}
	case !own.since.IsZero():
		own.calmSince = cmp.Or(own.calmSince, t.now)
		// The pause between two failed requests does not end it.
		if t.reached(own.calmSince.Add(lease / 2)) {
			own.since = time.Time{}
		}
	}
	t.do.CutOff = !own.since.IsZero() && t.reached(own.since.Add(lease))
}

// cutOff is a beacon's word that its member cannot use Consul. A write of that member's refutes it.
type cutOff struct {
	since time.Time
	// index is that of the key which the member would write.
	index uint64
}

// hearCutOff brings the word up to date, and reports whether it has stood for a lease.
func (t *turn) hearCutOff(word cutOff, member string, index uint64) (cutOff, bool) {
	if !t.Links[member].CutOff {
		return cutOff{}, false
	}
	if word.since.IsZero() || word.index != index {
		word = cutOff{t.now, index}
	}
	return word, t.reached(word.since.Add(t.self.Policy.Lease))
}

func (t *turn) coordinatorCutOff() (stands bool) {
	t.desk.coordinatorWord, stands = t.hearCutOff(t.desk.coordinatorWord, t.known.Coordinator.Member, t.Store.Index)
	return stands
}

// weighSessions treats a member that cannot use its session as one that has lost it, and notes
// since when each has been without.
func (c *council) weighSessions() {
	earlier := c.desk
	c.desk.words, c.desk.sessionless = map[string]cutOff{}, map[string]time.Time{}
	for _, p := range c.peers {
		if word, stands := c.hearCutOff(earlier.words[p.id], p.id, p.Index); !word.since.IsZero() {
			c.desk.words[p.id], p.Held = word, p.Held && !stands
		}
		if !p.Held {
			c.desk.sessionless[p.id] = cmp.Or(earlier.sessionless[p.id], c.now)
		}
	}
}

// lapsed is false for a member that has a session, or may be just between two.
func (c *council) lapsed(p *peer) bool {
	return !p.Held && c.reached(c.desk.sessionless[p.id].Add(c.self.Policy.Lease))
}

// dropUnreachable gives up on members that are alive but cannot reach Consul to hear the order to
// start or to stop. It waits as long as they might take to obey it.
func (c *council) dropUnreachable() {
	for _, p := range c.seated {
		// Without its key there is no telling whether a member has started.
		neverStarted := p.Member != nil && !c.tookPart(p)
		switch {
		case p.lost, c.ready(p), c.run.Phase == run.Running && !neverStarted, !c.lapsed(p):
		case neverStarted && c.run.Incident != nil && slices.Contains(c.run.Incident.Lost, p.id),
			c.reached(c.desk.since.Add(c.self.Policy.StopGrace + c.self.Policy.Lease)):
			p.lost = true
		}
	}
}
