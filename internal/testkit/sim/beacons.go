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

// link is one agent's connection to another's beacon. It is a model of a link of peer.Monitor.
type link struct {
	to      *agent
	signal  signal
	changes int
}

func (a *agent) Links() map[string]rendezvous.Link { return a.linkStates }

func (a *agent) SetCutOff(cutOff bool) {
	a.saysCutOff = cutOff
	if cutOff {
		a.w.checkCutOff(a)
	}
	for _, other := range a.w.live() {
		other.updateLinks()
	}
}

func (a *agent) Monitor(contacts []run.Contact) {
	if slices.EqualFunc(a.links, contacts, func(l *link, c run.Contact) bool { return l.to.self.ID == c.Member }) {
		return
	}
	old, links := a.links, map[string]rendezvous.Link{}
	a.links = make([]*link, len(contacts))
	for i, contact := range contacts {
		if j := slices.IndexFunc(old, func(l *link) bool { return l.to.self.ID == contact.Member }); j >= 0 {
			a.links[i], links[contact.Member] = old[j], a.linkStates[contact.Member]
		} else {
			a.links[i] = &link{to: a.w.truth.agents[contact.Member]}
		}
	}
	a.linkStates = links
	a.updateLinks()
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

// updateLinks lets each link catch up with what has become of its peer.
func (a *agent) updateLinks() {
	lease := a.self.Policy.Lease
	for _, l := range a.links {
		was := l.signal
		l.signal = a.signalFrom(l.to)
		if l.signal == was {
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
			if l.changes == changes && slices.Contains(a.links, l) {
				a.noticeLink(l)
			}
		})
	}
}

func (a *agent) noticeLink(l *link) {
	id := l.to.self.ID
	old := a.linkStates[id]
	state := rendezvous.Link{
		Silent: l.signal == silent, Closed: l.signal == refusing, CutOff: l.signal == beatingCutOff,
	}
	state.Heard = old.Heard || l.signal == beating || state.CutOff
	a.linkStates = maps.Clone(a.linkStates)
	a.linkStates[id] = state
	if state.Silent != old.Silent || state.Closed != old.Closed || state.CutOff != old.CutOff {
		a.w.logDetail("%s hears from %s: %+v", a.self.ID, id, state)
		a.changed()
	}
}
