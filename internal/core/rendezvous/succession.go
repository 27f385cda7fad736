package rendezvous

import (
	"slices"

	"nomad-driver-elastic/internal/core/run"
)

// A job gets a new version both when it is scaled, which goes on with the run, and when it is run
// again, which starts a new one. What tells them apart is whether a member stays.

// successor returns the job that should get a new run in place of this one: a later registration,
// or a later version once nobody stays who could carry this run on.
func (c *council) successor(stays func(*peer) bool) (run.JobRef, bool) {
	var successor run.JobRef
	found, carriedOn := false, false
	for _, p := range c.peers {
		switch {
		case c.carries(p):
			carriedOn = carriedOn || stays(p)
		case !p.Held || p.lost || p.Leaving:
		case p.Job.CreateIndex > c.run.Job.CreateIndex:
			return p.Job, true
		case p.Job.CreateIndex == c.run.Job.CreateIndex && p.Job.Version > c.run.Job.Version,
			// A lower index is a straggler of a purged job, unless Nomad itself was set up afresh.
			p.Job.CreateIndex < c.run.Job.CreateIndex && c.Job != nil && c.Job.Ref.CreateIndex == p.Job.CreateIndex:
			successor, found = p.Job, true
		}
	}
	return successor, found && !carriedOn
}

// carries reports whether p has a stake in the run, as opposed to having merely found its record.
func (c *council) carries(p *peer) bool {
	if c.run.Generation.Number > 0 {
		return p.seat != nil
	}
	return p.Held && p.Job.CreateIndex == c.run.Job.CreateIndex && p.Job.Version <= c.run.Job.Version
}

// handOver keeps a job that was run again from carrying on this run, whose members may be dead or
// stopped with nobody yet the wiser. It reports true if it opened a new run, or has to wait and see.
func (c *council) handOver() bool {
	newest := c.newest(func(*peer) bool { return true })
	informed := c.informedOf(newest.Job)
	if _, possible := c.successor(func(p *peer) bool { return informed && c.kept(p) }); !possible {
		return false
	}
	lease := c.self.Policy.Lease
	if !c.reached(c.desk.since.Add(lease)) || !c.reached(c.desk.lastArrival.Add(lease)) {
		return true
	}
	job, certain := c.successor(c.usable)
	if certain {
		c.next = *c.newRun(job)
	}
	return certain
}

// informedOf reports whether Nomad has said which allocations it keeps for that version of the job.
func (c *council) informedOf(job run.JobRef) bool {
	return c.job != nil && !c.job.Scheduling && c.job.Ref.Version >= job.Version
}

// kept reports whether p is surely there, and Nomad means it to stay.
func (c *council) kept(p *peer) bool {
	return p.placed && c.usable(p) && (p.id == c.self.ID || c.Links[p.id].Heard)
}

// followVersion makes a version of the job that keeps a seated member, as a scale does, part of
// this run. If all members are lost later, their replacements then carry the run on.
func (c *council) followVersion() {
	if c.informedOf(c.run.Job) && slices.ContainsFunc(c.seated, c.kept) {
		c.next.Job.Version = c.job.Ref.Version
	}
}

// mayHoldStraggler gives Nomad a lease to say whether a new run's older members are being stopped.
func (c *council) mayHoldStraggler(members []*peer) bool {
	older := func(p *peer) bool { return p.Job.Version < c.run.Job.Version }
	return c.run.Generation.Number == 0 && slices.ContainsFunc(members, older) && !c.informedOf(c.run.Job) &&
		!c.reached(c.desk.since.Add(c.self.Policy.Lease))
}

func (c *council) adoptVersions() {
	if newest := c.newest(func(*peer) bool { return true }); newest != nil {
		c.next.Job.Version = max(c.next.Job.Version, newest.Job.Version)
	}
}
