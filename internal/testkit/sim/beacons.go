package sim

import (
	"maps"
	"slices"

	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

// Firewall is what happens to connections to beacons.
type Firewall int

// The firewalls.
const (
	NoFirewall Firewall = iota
	FirewallDrops
	FirewallRefuses
)

type signal int

const (
	undialled signal = iota
	beating
	beatingCutOff
	refusing
	silent
)

// line is one agent's connection to another's beacon. It is a model of a link of peer.Monitor.
type line struct {
	to      *agent
	signal  signal
	changes int
}

func (a *agent) Links() map[string]rendezvous.Link { return a.links }

func (a *agent) SetCutOff(cutOff bool) {
	a.saysCutOff = cutOff
	a.w.noteReachability()
	for _, other := range a.w.live() {
		other.rehear()
	}
}

func (a *agent) Monitor(contacts []run.Contact) {
	if slices.EqualFunc(a.lines, contacts, func(l *line, c run.Contact) bool { return l.to.self.ID == c.Member }) {
		return
	}
	old, links := a.lines, map[string]rendezvous.Link{}
	a.lines = make([]*line, len(contacts))
	for i, contact := range contacts {
		if j := slices.IndexFunc(old, func(l *line) bool { return l.to.self.ID == contact.Member }); j >= 0 {
			a.lines[i], links[contact.Member] = old[j], a.links[contact.Member]
		} else {
			a.lines[i] = &line{to: a.w.truth.agents[contact.Member]}
		}
	}
	a.links = links
	a.rehear()
}

func (a *agent) signalFrom(peer *agent) signal {
	switch {
	case a.w.Firewall == FirewallDrops, peer.dead, peer.has(Frozen), peer.has(NoPeers) != a.has(NoPeers):
		return silent
	case a.w.Firewall == FirewallRefuses, peer.gone:
		return refusing
	case peer.frozen:
		return silent
	case peer.saysCutOff:
		return beatingCutOff
	}
	return beating
}

// rehear lets each link catch up with what has become of its peer.
func (a *agent) rehear() {
	lease := a.self.Policy.Lease
	for _, l := range a.lines {
		was := l.signal
		if l.signal = a.signalFrom(l.to); l.signal == was {
			continue
		}
		l.changes++
		changes, wait := l.changes, a.w.between(ms, 5*ms)
		if l.signal == silent {
			wait = lease/2 - a.w.between(0, lease/6)
		} else if was == silent || (l.signal != refusing && (was == beatingCutOff || l.signal == beatingCutOff)) {
			wait = a.w.between(ms, lease/6)
		}
		a.after(wait, func() {
			if l.changes == changes && slices.Contains(a.lines, l) {
				a.hear(l)
			}
		})
	}
}

func (a *agent) hear(l *line) {
	id := l.to.self.ID
	old := a.links[id]
	link := rendezvous.Link{Silent: l.signal == silent, Closed: l.signal == refusing, CutOff: l.signal == beatingCutOff}
	link.Heard = old.Heard || l.signal == beating || link.CutOff
	a.links = maps.Clone(a.links)
	a.links[id] = link
	if link.Silent != old.Silent || link.Closed != old.Closed || link.CutOff != old.CutOff {
		a.w.note("%s hears from %s: %+v", a.self.ID, id, link)
		a.changed()
	}
}
