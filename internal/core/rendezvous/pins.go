package rendezvous

import (
	"maps"
	"slices"

	"nomad-driver-elastic/internal/core/run"
)

// maxIdlePins bounds the pins that outlive their members, as they do while a member is being replaced.
const maxIdlePins = 4

// reportPins reports whether the run has all the member's pins, and whether it has another value for one.
func (s *step) reportPins() (agreed, conflict bool) {
	if len(s.Workers.Pins) == 0 {
		return true, false
	}
	pinned, _ := s.known.PinsFor(s.self)
	s.do.Publish.Pins = map[string]string{}
	agreed = true
	for key, used := range s.Workers.Pins {
		if value, found := pinned[key]; found {
			s.do.Publish.Pins[key], conflict = "", conflict || value != used
		} else {
			s.do.Publish.Pins[key], agreed = used, false
		}
	}
	return agreed && !conflict, conflict
}

// adoptPins takes the first proposal for each key. That of a member with a seat goes first, as it is in use.
func (c *coordinator) adoptPins() {
	pins, wanted := maps.Clone(c.stored.Pins), map[string]bool{}
	for _, p := range slices.Concat(c.seated, c.peers) {
		if p.Member == nil || !p.sameJob || p.Job.Version > c.next.Job.Version {
			continue
		}
		for key, value := range p.Pins {
			if wanted[key] = true; value != "" && pins[key] == "" && p.eligible() {
				if pins == nil {
					pins = map[string]string{}
				}
				pins[key] = value
			}
		}
	}
	if len(pins) > len(wanted)+maxIdlePins {
		maps.DeleteFunc(pins, func(key, _ string) bool { return !wanted[key] })
	}
	c.next.Pins = pins
}

// admitLaterVersion is followVersion for when neither Nomad nor a beacon can vouch for the members. A newcomer
// of a later version takes no pin until the run has its version. As in giveWayToNewRun, a calm lease decides.
func (c *coordinator) admitLaterVersion() {
	waiting := c.newestOf(func(p *peer) bool { return p.eligible() && p.preparing() && p.Job.Version > c.next.Job.Version })
	if waiting == nil {
		return
	}
	if waiting.Job.Version != c.timers.laterVersion {
		c.timers.laterVersion, c.timers.laterVersionSince = waiting.Job.Version, c.now
	}
	stays := func(p *peer) bool {
		return c.partOfRun(p) && p.eligible() && (p.placed || !c.nomadHasScheduled(waiting.Job))
	}
	if c.dueOrWake(c.timers.laterVersionSince.Add(c.self.Policy.Lease)) && c.calmForALease() && slices.ContainsFunc(c.peers, stays) {
		c.next.Job.Version = waiting.Job.Version
	}
}

func (p *peer) preparing() bool { return p.Member != nil && p.Preparing.Active() }

// awaitPreparation reports whether the run would have its members if those that are preparing were ready.
// Each of them has a timeout of its own.
func (c *coordinator) awaitPreparation() bool {
	preparing := slices.DeleteFunc(slices.Clone(c.peers), func(p *peer) bool { return !p.eligible() || !p.preparing() })
	if len(preparing) == 0 || c.planner().plan(func(p *peer) bool { return p.seat != nil && c.stored.Phase == run.Running || p.ready || p.preparing() }).members == nil {
		return false
	}
	c.noteWait(waitOn(run.CodePreparing, run.Count(len(preparing), "member")+" to prepare: "+preparing[0].Preparing.Step))
	return true
}
