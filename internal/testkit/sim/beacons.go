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

// line is one agent's connection to another's beacon. It mirrors beacon.Ear.
type line struct {
	to      *agent
	signal  signal
	changes int
}

func (a *agent) listen(contacts []run.Contact) {
	if slices.EqualFunc(a.lines, contacts, func(l *line, c run.Contact) bool { return l.to.self.ID == c.Member }) {
		return
	}
	old, links := a.lines, map[string]rendezvous.Link{}
	a.lines = make([]*line, len(contacts))
	for i, contact := range contacts {
		if j := slices.IndexFunc(old, func(l *line) bool { return l.to.self.ID == contact.Member }); j >= 0 {
			a.lines[i], links[contact.Member] = old[j], a.seen.Links[contact.Member]
		} else {
			a.lines[i] = &line{to: a.w.truth.agents[contact.Member]}
		}
	}
	a.seen.Links = links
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
	case peer.do.CutOff:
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
	old := a.seen.Links[id]
	link := rendezvous.Link{Silent: l.signal == silent, Closed: l.signal == refusing, CutOff: l.signal == beatingCutOff}
	link.Heard = old.Heard || l.signal == beating || link.CutOff
	a.seen.Links = maps.Clone(a.seen.Links)
	a.seen.Links[id] = link
	if link.Silent != old.Silent || link.Closed != old.Closed || link.CutOff != old.CutOff {
		a.w.note("%s hears from %s: %+v", a.self.ID, id, link)
		a.step()
	}
}
