package rendezvous

import (
	"slices"

	"nomad-driver-elastic/internal/core/run"
)

// A job gets a new version both when it is scaled, which goes on with the run, and when it is run
// again, which starts a new one. What tells them apart is whether a member stays.

// successor returns the job that should get a new run in place of this one: a later registration,
// or a later version once no member of this run stays.
func (c *coordinator) successor(stays func(*peer) bool) (run.JobRef, bool) {
	var successor run.JobRef
	found, someStay := false, false
	for _, p := range c.peers {
		switch {
		case c.partOfRun(p):
			someStay = someStay || stays(p)
		case !p.connected() || p.Leaving:
		case p.Job.CreateIndex > c.stored.Job.CreateIndex:
			return p.Job, true
		case p.sameJob && p.Job.Version > c.stored.Job.Version,
			// A lower index is left over from a purged job, unless Nomad itself was set up afresh.
			!p.sameJob && c.registration != 0 && p.Job.CreateIndex == c.registration:
			successor, found = p.Job, true
		}
	}
	return successor, found && !someStay
}

// mayBeScale reports whether Nomad keeps a seat's allocation for a version of the job, or has yet to say.
func (c *coordinator) mayBeScale(job run.JobRef) bool {
	return job.CreateIndex == c.stored.Job.CreateIndex && c.stored.Generation.Number > 0 && (!c.nomadHasScheduled(job) || c.keepsASeat())
}

// keepsASeat also counts the allocation of a lost member, whose task Nomad restarts in place.
func (c *coordinator) keepsASeat() bool {
	return slices.ContainsFunc(c.seated, func(p *peer) bool { return p.lost() && p.placed && !p.outgoing })
}

func (c *coordinator) startNewRun(job run.JobRef) {
	c.next = *newRun(c.self, job, c.stored, c.index, c.now)
}

// partOfRun reports whether p came for this run, as opposed to having merely found its record.
func (c *coordinator) partOfRun(p *peer) bool {
	if c.stored.Generation.Number > 0 {
		return p.seat != nil
	}
	return p.connected() && p.sameJob && p.Job.Version <= c.stored.Job.Version
}

// giveWayToNewRun keeps a job that was run again from continuing this run, whose members may be dead or
// stopped without anyone knowing yet. It reports true if it started a new run, or has to wait and see.
func (c *coordinator) giveWayToNewRun() bool {
	decided := c.nomadHasScheduled(c.newest().Job)
	if _, possible := c.successor(func(p *peer) bool { return decided && c.surelyStays(p) }); !possible {
		return false
	}
	if !c.calmForALease() {
		return true
	}
	job, certain := c.successor((*peer).eligible)
	if certain {
		c.startNewRun(job)
	}
	return certain
}

// nomadHasScheduled reports whether Nomad has said which allocations it keeps for that version of the job.
func (c *coordinator) nomadHasScheduled(job run.JobRef) bool {
	return c.job != nil && !c.job.Scheduling && c.job.Ref.Version >= job.Version
}

// surelyStays reports whether p has been heard from, and Nomad means it to stay.
func (c *coordinator) surelyStays(p *peer) bool {
	return p.placed && p.eligible() && (p.id == c.self.ID || c.links[p.id].Heard)
}

// followVersion makes a version of the job that keeps a seated member, as a scale does, part of
// this run. If all members are lost later, their replacements then continue the run.
func (c *coordinator) followVersion() {
	stays := func(p *peer) bool {
		// Before the first generation, newcomers that wait for the run's pins need this too.
		return (p.seat != nil || c.partOfRun(p) && len(p.Pins) > 0) && c.surelyStays(p)
	}
	if c.nomadHasScheduled(c.stored.Job) && (slices.ContainsFunc(c.peers, stays) || c.keepsASeat()) {
		c.next.Job.Version = c.job.Ref.Version
	}
}

// awaitNomadOnOldMembers gives Nomad a lease to say whether a new run's older members are being stopped.
func (c *coordinator) awaitNomadOnOldMembers(members []*peer) bool {
	older := func(p *peer) bool { return p.Job.Version < c.stored.Job.Version }
	return c.stored.Generation.Number == 0 && slices.ContainsFunc(members, older) && !c.nomadHasScheduled(c.stored.Job) &&
		!c.dueOrWake(c.timers.phaseSince.Add(c.self.Policy.Lease))
}

// awaitNomadOnNewcomers holds a success back for a lease while Nomad's API cannot say what newcomers of a
// later version came for. If the job was run again, the members are told to leave meanwhile, and the
// newcomers do not take this run's ending for their own.
func (c *coordinator) awaitNomadOnNewcomers() bool {
	newest := c.newest()
	return c.job == nil && newest != nil && newest.Job.Version > c.stored.Job.Version && !c.calmForALease()
}

// calmForALease reports whether a lease has passed with no new phase, coordinator or member.
func (c *coordinator) calmForALease() bool {
	lease := c.self.Policy.Lease
	return c.dueOrWake(c.timers.phaseSince.Add(lease)) && c.dueOrWake(c.timers.lastArrival.Add(lease))
}

func (c *coordinator) adoptVersions() {
	if newest := c.newest(); newest != nil {
		c.next.Job.Version = max(c.next.Job.Version, newest.Job.Version)
	}
}
