package rendezvous

import (
	"cmp"
	"time"
)

// A session lives on while its machine reaches any Consul agent, even if no server. So a member
// that cannot use Consul reports that on its beacon, and the others act on it after a lease.

// NoticeTime is how long a member with nothing to write may be cut off before its watch times out.
const NoticeTime = 40 * time.Second

// outage is a stretch of time in which the member's reads fail, or its writes have no effect.
type outage struct {
	since time.Time
	// idleSince is when the member last ceased to have a request failing or pending.
	idleSince time.Time
	// index is that of the run record meanwhile. A new one ends the outage.
	index uint64
}

// reportOutage decides whether the member's own beacon says that it is cut off.
func (s *step) reportOutage() {
	own, lease := &s.outage, s.self.Policy.Lease
	if s.Store != nil && s.Store.Index != own.index {
		*own = outage{index: s.Store.Index}
	}
	switch {
	case s.storeError != "" || s.do.Write != nil || len(s.do.Evict) > 0:
		own.since, own.idleSince = cmp.Or(own.since, s.now), time.Time{}
	case !own.since.IsZero():
		own.idleSince = cmp.Or(own.idleSince, s.now)
		// The pause between two failed requests does not end it.
		if s.dueOrWake(own.idleSince.Add(lease / 2)) {
			own.since = time.Time{}
		}
	}
	s.do.CutOff = !own.since.IsZero() && s.dueOrWake(own.since.Add(lease))
}

// cutOffReport is a peer's report that it cannot use Consul.
type cutOffReport struct {
	since time.Time
	// index is that of the key which the peer writes. Ignore the report if the peer has written since.
	index uint64
}

// confirmed updates the report from the peer's beacon, and says whether it has stood for a lease.
func (r *cutOffReport) confirmed(clock *clock, link Link, index uint64, lease time.Duration) bool {
	if !link.CutOff {
		*r = cutOffReport{}
		return false
	}
	if r.since.IsZero() || r.index != index {
		*r = cutOffReport{clock.now, index}
	}
	return clock.dueOrWake(r.since.Add(lease))
}
