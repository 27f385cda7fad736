package sim

import (
	"slices"
	"time"
)

// catchUp is the time that a member gets, once it can be reached again and the last delayed message has
// arrived, to hear the news and kill its stale workers: a lease, and a few requests.
func (w *World) catchUp() time.Duration { return w.nomad.job.Groups[0].Policy.Lease + 500*ms }

// reachability is when the others last had cause to think a member lost. It follows from the faults
// that were injected, and from nothing that the member says.
type reachability struct {
	unreachable bool
	// lastUnreachable is 0 if never. lastOffline counts Consul's own outages too.
	lastUnreachable time.Duration
	offline         bool
	lastOffline     time.Duration
	denial          denial
	// lastEviction is when one of its evictions last reached Consul, or 0.
	lastEviction time.Duration
}

// denial is a stretch of time in which the simulator delays or fails a member's requests to Consul. It
// ends when a new run record gets through, or after the longest pause and half a lease with no such request.
type denial struct {
	since, until time.Duration
	// open is true while every request fails, so that until is not known yet.
	open bool
	// index is that of the last run record that got through.
	index uint64
}

func (a *agent) unreachableSince(t time.Duration) bool {
	return a.gone || a.unreachable || (a.lastUnreachable > 0 && a.lastUnreachable >= t)
}

func (a *agent) offlineSince(t time.Duration) bool {
	return a.unreachableSince(t) || a.offline || (a.lastOffline > 0 && a.lastOffline >= t)
}

func (a *agent) denied() bool {
	return a.denial.open || (a.denial.until > 0 && a.w.now <= a.denial.until+a.self.Policy.Lease*2/3)
}

// deny notes that Consul is of no use to the member from now until a time.
func (a *agent) deny(until time.Duration) {
	d, lease := &a.denial, a.self.Policy.Lease
	if !a.denied() {
		d.since = a.w.now
	}
	d.until = max(d.until, until)
	if a.has(Slow) && d.until-d.since >= lease {
		// Requests that fail for a whole lease are as good as none.
		a.lastUnreachable = max(a.lastUnreachable, d.until)
	}
}

// noteDelay notes that a message to or from Consul is held up until a time.
func (a *agent) noteDelay(until time.Duration) {
	a.client.slowUntil = max(a.client.slowUntil, until)
	a.deny(until)
}

// noteRunIndex notes the index of a run record that has reached the member.
func (a *agent) noteRunIndex(index uint64) {
	if index != a.denial.index {
		a.denial.index, a.denial.since = index, a.w.now
	}
}

// noteReachability counts a member as out of reach when it is frozen or cut off from Consul, or
// when beacons are in trouble and so is its contact with Consul. One of the last two is not enough.
func (w *World) noteReachability() {
	beaconTrouble := w.Firewall != NoFirewall || slices.ContainsFunc(w.agents, func(a *agent) bool {
		return a.has(NoPeers)
	})
	for _, a := range w.agents {
		// A fault lasts until the messages that it delayed have arrived.
		end := max(w.now, a.client.slowUntil)
		if a.unreachable {
			a.lastUnreachable = max(a.lastUnreachable, end)
		}
		if a.offline {
			a.lastOffline = end
		}
		a.offline = w.consulDown || a.has(Slow)
		// A member that has just come back cannot catch up while Consul is down.
		behind := w.consulDown && a.lastUnreachable > 0 && a.lastUnreachable >= w.now-w.catchUp()
		a.unreachable = a.frozen || a.has(NoConsul) || behind ||
			(beaconTrouble && (a.offline || w.store.Session(a.self.ID) == 0))
		if beaconTrouble && end > w.now {
			a.lastUnreachable = max(a.lastUnreachable, end)
		}

		allFail := !a.online() || a.frozen || w.store.Read(false).Newer
		if allFail || a.denial.open {
			// The next beat, up to a third of a lease later, is what finds that it is over.
			a.deny(w.now + a.self.Policy.Lease/3 + resendTime)
		}
		a.denial.open = allFail
	}
}
