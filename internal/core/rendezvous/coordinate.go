package rendezvous

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

const (
	// A wait is written down only once it has lasted, and then at a slow pace, because each
	// write wakes every member.
	waitWorthSaying = 500 * time.Millisecond
	sayAgainAfter   = time.Second
	// Both are for up to smallRun members, and grow with a larger one.
	smallRun = 20
	// recallTime is how long members get to put back a later record than an unconfirmed one.
	recallTime = 2 * time.Second
)

// desk is the coordinator's memory. Losing it restarts the timers and does no other harm.
type desk struct {
	// about and phase are what the fields from since on refer to.
	about generationID
	phase run.Phase

	suspicions map[string]suspicion
	// words are from the members that are cut off. Those who do not coordinate keep only coordinatorWord.
	words           map[string]cutOff
	coordinatorWord cutOff
	sessionless     map[string]time.Time
	// headcount is the number of usable members, and lastArrival when it last rose.
	headcount   int
	lastArrival time.Time
	said        string
	saidAt      time.Time

	since        time.Time
	shortSince   time.Time
	symptomSince time.Time
	unsaidSince  time.Time
}

// council is one round of the coordinator's decisions, which it gathers in next.
type council struct {
	*turn
	run  *run.Run
	next run.Run
	np   map[string]run.Text

	// peers holds every member that has a key or a seat; seated is the latter, in node-rank order.
	peers  []*peer
	seated []*peer
	// policy is the run-wide policy, from the newest member.
	policy *run.Policy
	// job is Nomad's view, or nil if there is none of this registration of the job.
	job *run.Job
}

// coordinate decides the next state of a run that is not over.
func (t *turn) coordinate() {
	c := &council{turn: t, run: t.known, next: *t.known}
	if t.Job != nil && t.Job.Ref.CreateIndex == c.run.Job.CreateIndex {
		c.job = t.Job
	}
	c.takeRoll()
	c.openDesk()
	c.decide()
	if len(c.np) > 0 || !reflect.DeepEqual(&c.next, c.run) {
		t.do.Write = &run.Write{Run: &c.next, Index: t.Store.Index, NP: c.np}
	}
}

func (c *council) openDesk() {
	d := &c.desk
	headcount := 0
	for _, p := range c.peers {
		if c.usable(p) {
			headcount++
		}
	}
	tookOverMidRun := d.since.IsZero() && c.run.Generation.Number > 0
	if headcount > d.headcount && !tookOverMidRun {
		d.lastArrival = c.now
	}
	d.headcount = headcount
	if d.about != generationOf(c.run) || d.phase != c.run.Phase {
		d.about, d.phase, d.since = generationOf(c.run), c.run.Phase, c.now
		d.shortSince, d.symptomSince, d.unsaidSince = time.Time{}, time.Time{}, time.Time{}
	}
	if d.said != c.run.Waiting {
		d.said, d.saidAt, d.unsaidSince = c.run.Waiting, c.now, time.Time{}
	}
}

// confirmed reports whether every member in reach has had the chance to contradict the record.
func (c *council) confirmed() bool {
	if c.run.Unconfirmed && (c.allAgree() || c.reached(c.desk.since.Add(recallTime))) {
		c.next.Unconfirmed = false
	}
	return !c.next.Unconfirmed
}

// allAgree spares a job's very first run the wait: every allocation is there, and has taken it up.
func (c *council) allAgree() bool {
	if c.run.Generation.Number > 0 || c.job == nil {
		return false
	}
	agreed := map[string]bool{}
	for _, p := range c.peers {
		agreed[p.Alloc] = agreed[p.Alloc] || c.ready(p)
	}
	return !slices.ContainsFunc(c.job.Allocs, func(alloc run.Alloc) bool { return !agreed[alloc.ID] })
}

func (c *council) decide() {
	if !c.confirmed() {
		return
	}
	if c.allFinished() {
		c.end(run.Succeeded, "every worker of generation "+number(c.run.Generation.Number)+" exited 0")
		return
	}
	if job, ok := c.successor(func(p *peer) bool { return !p.lost && (p.Member == nil || !p.Leaving) }); ok {
		c.next = *c.newRun(job)
		return
	}
	c.policy = &c.self.Policy
	if newest := c.newest(func(*peer) bool { return true }); newest != nil {
		c.policy = &newest.Policy
		c.next.MaxRestarts = newest.Policy.MaxRestarts
	}
	c.followVersion()
	c.expireBans()
	if err := c.updateRoles(); err != nil {
		c.end(run.Failed, err.Error())
		return
	}
	if c.run.Phase == run.Running {
		c.watchGeneration()
	} else {
		c.reform()
	}
}

// newest returns the usable member of the latest job version among those that match, or nil.
func (c *council) newest(match func(*peer) bool) *peer {
	var newest *peer
	for _, p := range c.peers {
		if c.usable(p) && match(p) && (newest == nil || p.Job.Version > newest.Job.Version) {
			newest = p
		}
	}
	return newest
}

func (c *council) allFinished() bool {
	finished := 0
	for _, p := range c.seated {
		switch {
		case p.finished:
			finished++
		case !p.seat.Auxiliary:
			return false
		}
	}
	return finished > 0
}

// end writes the run's one ending.
func (c *council) end(phase run.Phase, result string) {
	if c.next.Phase == run.Running {
		c.closeGeneration()
	}
	next := &c.next
	next.Phase, next.Result, next.Ended = phase, result, c.now
	next.Waiting, next.Short, next.Doubted = "", false, nil
	if phase == run.Failed {
		next.ExitCode = cmp.Or(next.ExitCode, 1)
	}
	// Allocations up to the version of this moment came for this run. That does not hold when
	// its own members are gone, and a newcomer is only tidying up.
	witnessed := false
	for _, p := range c.peers {
		witnessed = witnessed || (c.carries(p) && c.usable(p))
	}
	// Nor when Nomad is stopping members, and it is not known whether it is stopping them all.
	if !witnessed || (c.job == nil && next.Incident != nil && next.Incident.Cause == run.CauseLeft) {
		return
	}
	c.adoptVersions()
	if c.job != nil {
		next.Job.Version = max(next.Job.Version, c.job.Ref.Version)
	}
}

// waitFor records what the run is waiting for; an empty text says that it no longer is.
func (c *council) waitFor(text string, short bool) {
	d := &c.desk
	if text == c.run.Waiting && short == c.run.Short {
		d.unsaidSince = time.Time{}
		return
	}
	if d.unsaidSince.IsZero() {
		d.unsaidSince = c.now
	}
	scale := max(len(c.peers)/smallRun, 1)
	if c.reached(d.unsaidSince.Add(time.Duration(scale)*waitWorthSaying)) && c.reached(d.saidAt.Add(time.Duration(scale)*sayAgainAfter)) {
		c.next.Waiting, c.next.Short = text, short
	}
}
