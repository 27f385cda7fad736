package rendezvous

import (
	"cmp"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// liveness is the one answer to "is this member alive?". docs/architecture.md has it as a table.
type liveness int

const (
	// alive holds a session, and its beacon gives no reason for doubt.
	alive liveness = iota
	// suspect holds a session, but its beacon is silent. It must answer a roll call through Consul.
	suspect
	// reconnecting has been unable to use Consul for less than a lease, and may be between two sessions.
	reconnecting
	// cutOff has been unable to for longer. Its workers train on, but it hears no orders.
	cutOff
	// lost is dead, silent on its beacon and in Consul too, or cut off for too long to wait for.
	lost
)

// trustLeases is how long a member with a silent beacon counts as alive after a write to Consul.
const trustLeases = 10

// livenessMemory is what the coordinator remembers of a member that is not plainly alive.
type livenessMemory struct {
	report            cutOffReport
	disconnectedSince time.Time
	silence           silence
}

// silence is a stretch of time in which a member's beacon is not heard.
type silence struct {
	since time.Time
	// index is that of the member's key at the start. Any later write proves the member alive.
	index uint64
	// answered means that it has written, and since is then when.
	answered bool
}

// livenessCheck judges the members in one step of the coordinator.
type livenessCheck struct {
	*clock
	self   *run.Profile
	record *run.Run
	links  map[string]Link
	// phaseSince is when the coordinator first saw the record in this phase.
	phaseSince time.Time

	// evict gathers the keys to delete.
	evict []run.Entry
}

// judgeAll sets each member's liveness, and returns what to remember for the next step.
func (l *livenessCheck) judgeAll(members roster, earlier map[string]livenessMemory) map[string]livenessMemory {
	memories := map[string]livenessMemory{}
	for _, p := range members.peers {
		memory := earlier[p.id]
		p.liveness = l.judge(p, &memory)
		if memory != (livenessMemory{}) {
			memories[p.id] = memory
		}
	}
	return memories
}

// judge never gives up on a member for a silent beacon alone, which can be a firewall, or for a
// missing session alone, which can be a restart of Consul.
func (l *livenessCheck) judge(p *peer, memory *livenessMemory) liveness {
	link, lease := l.links[p.id], l.self.Policy.Lease
	reportedCutOff := memory.report.confirmed(l.clock, link, p.Index, lease)
	connected := p.Held && !reportedCutOff
	if connected {
		memory.disconnectedSince = time.Time{}
	} else {
		memory.disconnectedSince = cmp.Or(memory.disconnectedSince, l.now)
	}

	byBeacon := alive
	if p.id != l.self.ID && (link.Silent || link.Closed) {
		byBeacon = l.judgeSilence(p, connected, &memory.silence)
	} else {
		memory.silence = silence{}
	}
	switch {
	case connected, byBeacon == lost:
		return byBeacon
	case !l.dueOrWake(memory.disconnectedSince.Add(lease)):
		return reconnecting
	case l.holdsUpTheRun(p):
		return lost
	}
	return cutOff
}

// judgeSilence finds a member whose beacon is silent or closed alive, suspect or lost.
func (l *livenessCheck) judgeSilence(p *peer, connected bool, s *silence) liveness {
	link, lease := l.links[p.id], l.self.Policy.Lease
	if p.Member != nil {
		lease = p.Policy.Lease
	}
	if s.since.IsZero() {
		*s = silence{since: l.now, index: p.Index}
	}
	called := slices.Contains(l.record.Doubted, p.id)
	// The answer to a roll call may be older than this coordinator's timers, and is not repeated.
	if connected && !s.answered && (p.Index != s.index || (called && p.Answered == l.record.Roll)) {
		*s = silence{since: l.now, answered: true}
	}
	if s.answered {
		// A beacon that was never heard is behind a firewall. Ask again only if the run waits for the member.
		firewalled := !link.Heard && (l.record.Phase == run.Running || p.ready)
		if connected && (firewalled || !l.dueOrWake(s.since.Add(trustLeases*lease))) {
			return alive
		}
		*s = silence{since: l.now, index: p.Index}
	}

	dead := link.Closed && (link.Heard || !connected)
	if !dead && connected && !called {
		// Its time to answer begins when it can read the roll call.
		s.since = l.now
	}
	if !dead && !l.dueOrWake(s.since.Add(lease/3)) {
		return suspect
	}
	// The key of a member that has finished is the proof of that, so it stays.
	keepKey := p.finished && l.record.Phase == run.Running
	if p.Member != nil && !keepKey {
		l.evict = append(l.evict, p.Entry)
	}
	switch {
	case dead || !connected:
		return lost
	case keepKey:
		return alive
	}
	// It is lost once its key is gone: the delete is a check-and-set, and so catches a late answer.
	return suspect
}

// holdsUpTheRun reports whether a cut-off member has missed the order to start or to stop for as
// long as obeying it could take.
func (l *livenessCheck) holdsUpTheRun(p *peer) bool {
	// Without its key there is no telling whether a member has started.
	neverStarted := p.Member != nil && !p.started
	switch {
	case p.seat == nil, p.ready, l.record.Phase == run.Running && !neverStarted:
		return false
	case neverStarted && l.record.Incident != nil && slices.Contains(l.record.Incident.Lost, p.id):
		return true
	}
	return l.dueOrWake(l.phaseSince.Add(l.self.Policy.StopGrace + l.self.Policy.Lease))
}
