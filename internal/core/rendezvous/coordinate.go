package rendezvous

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// confirmTime is how long members get to put back a later record than an unconfirmed one.
const confirmTime = 2 * time.Second

// coordinatorTimers is the coordinator's memory. Losing it restarts the timers and does no other harm.
type coordinatorTimers struct {
	liveness map[string]livenessMemory
	// coordinatorReport is the one field that members use while they do not coordinate.
	coordinatorReport cutOffReport

	// eligible is the number of eligible members that have been prepared, and lastArrival when it last rose.
	eligible    int
	lastArrival time.Time
	// laterVersion is that of a preparing newcomer, and laterVersionSince when it was first seen.
	laterVersion      uint64
	laterVersionSince time.Time
	// waitText is the record's Waiting, and waitWrittenAt when it was first seen.
	waitText      string
	waitWrittenAt time.Time

	// The rest starts again with each generation and phase.
	generation       generationID
	phase            run.Phase
	phaseSince       time.Time
	shortSince       time.Time
	failureSince     time.Time
	waitChangedSince time.Time
}

// follow restarts the timers that a change of the record has outdated.
func (t *coordinatorTimers) follow(record *run.Run, now time.Time) {
	if t.generation != generationOf(record) || t.phase != record.Phase {
		t.generation, t.phase, t.phaseSince = generationOf(record), record.Phase, now
		t.shortSince, t.failureSince, t.waitChangedSince = time.Time{}, time.Time{}, time.Time{}
	}
	if t.waitText != record.Waiting {
		t.waitText, t.waitWrittenAt, t.waitChangedSince = record.Waiting, now, time.Time{}
	}
}

// coordinator makes one step's decisions for the whole run. It reads stored, and gathers them in next.
type coordinator struct {
	*clock
	roster
	timers *coordinatorTimers
	self   *run.Profile
	// fixed is true for a member that coordinates only itself.
	fixed bool
	links map[string]Link

	stored *run.Run
	// index is the one that Consul has for stored.
	index uint64
	next  run.Run

	// policy is the run-wide policy, from the newest member.
	policy *run.Policy
	// job is Nomad's view, or nil if there is none of this registration of the job.
	job *run.Job
	// registration is the create index of the job that Nomad now has under this name, or 0 if unknown.
	registration uint64
}

// coordinate decides the next state of a run that is not over.
func (s *step) coordinate() {
	c := &coordinator{
		clock: s.clock, timers: &s.timers, self: s.self, fixed: s.fixed(), links: s.Links,
		stored: s.known, index: s.Store.Index, next: *s.known,
	}
	if s.Job != nil {
		c.registration = s.Job.Ref.CreateIndex
		if c.registration == c.stored.Job.CreateIndex {
			c.job = s.Job
		}
	}
	c.roster = newRoster(c.stored, s.Store.Members, c.job)
	if c.fixed {
		c.roster = c.only(s.self.ID)
	}
	s.do.Listen = c.contacts(s.self.ID)
	s.do.Evict = c.checkMembers()
	sizes := sizing{roster: c.roster, self: s.self, ownSlots: s.slots, job: c.job, keys: s.Store.NP}
	c.decide(&sizes, s.knownSince)
	if len(sizes.writes) > 0 || !reflect.DeepEqual(&c.next, c.stored) {
		s.do.Write = &run.Write{Run: &c.next, Index: c.index, NP: sizes.writes}
	}
}

// checkMembers finds out who is alive, calls the roll for suspects, and returns the keys to delete.
func (c *coordinator) checkMembers() (evict []run.Entry) {
	tookOverMidRun := c.timers.phaseSince.IsZero() && c.stored.Generation.Number > 0
	c.timers.follow(c.stored, c.now)
	check := livenessCheck{clock: c.clock, self: c.self, record: c.stored, links: c.links, phaseSince: c.timers.phaseSince}
	c.timers.liveness = check.judgeAll(c.roster, c.timers.liveness)

	c.next.Doubted = nil
	for _, p := range c.peers {
		if p.liveness == suspect {
			c.next.Doubted = append(c.next.Doubted, p.id)
		}
	}
	if slices.ContainsFunc(c.next.Doubted, func(id string) bool { return !slices.Contains(c.stored.Doubted, id) }) {
		c.next.Roll++
	}

	eligible := c.countPrepared()
	if eligible > c.timers.eligible && !tookOverMidRun {
		c.timers.lastArrival = c.now
	}
	c.timers.eligible = eligible
	return check.evict
}

// decide takes the run on from its stage. The member has seen it in its phase since knownSince.
func (c *coordinator) decide(sizes *sizing, knownSince time.Time) {
	if !c.confirm() {
		return
	}
	if c.allFinished() {
		if c.awaitNomadOnNewcomers() {
			return
		}
		whose := "generation " + number(c.stored.Generation.Number)
		if c.fixed {
			whose = "this member"
		}
		c.end(run.Succeeded, run.CodeFinished, "every worker of "+whose+" exited 0")
		return
	}
	if job, ok := c.successor(func(p *peer) bool { return !p.lost() && (p.Member == nil || !p.Leaving) }); ok && !c.mayBeScale(job) {
		c.startNewRun(job)
		return
	}
	c.policy = &c.self.Policy
	if newest := c.newest(); newest != nil {
		c.policy = &newest.Policy
		c.next.MaxRestarts = newest.Policy.MaxRestarts
	}
	c.followVersion()
	c.admitLaterVersion()
	c.adoptPins()
	c.expireBans()
	if err := sizes.update(&c.next, c.policy); err != nil {
		c.end(run.Failed, run.CodeBadSize, err.Error())
		return
	}
	if c.stored.Stage() == run.StageRunning {
		c.refillBudget(knownSince)
		if !c.endAtTimeLimit() {
			c.watchGeneration()
		}
	} else if c.passStopBarrier() {
		c.gather()
	}
}

// confirm reports whether every member in reach has had the chance to contradict the record.
func (c *coordinator) confirm() bool {
	if c.stored.Unconfirmed && (c.allJoined() || c.dueOrWake(c.timers.phaseSince.Add(confirmTime))) {
		c.next.Unconfirmed = false
	}
	return !c.next.Unconfirmed
}

// allJoined saves a job's very first run the wait: every allocation is there, and has taken up the record.
func (c *coordinator) allJoined() bool {
	if c.stored.Generation.Number > 0 || c.job == nil {
		return false
	}
	joined := map[string]bool{}
	for _, p := range c.peers {
		joined[p.Alloc] = joined[p.Alloc] || p.ready || p.preparing() && p.Run == c.stored.ID
	}
	return !slices.ContainsFunc(c.job.Allocs, func(alloc run.Alloc) bool { return !joined[alloc.ID] })
}

// end writes the run's one ending.
func (c *coordinator) end(phase run.Phase, code run.Code, result string) {
	if c.next.Phase == run.Running {
		c.closeGeneration()
	}
	next := &c.next
	next.Phase, next.ResultCode, next.Result, next.Ended = phase, code, result, c.now
	next.Doubted, next.Handover = nil, run.Handover{}
	c.setWait(wait{})
	if phase == run.Failed {
		next.ExitCode = cmp.Or(next.ExitCode, 1)
	}
	// Allocations up to the job's present version came for this run, and share its ending. That does
	// not hold when the run's own members are gone, or may be, and a newcomer is only tidying up.
	stays := func(p *peer) bool { return c.partOfRun(p) && p.eligible() && p.liveness != suspect }
	if !slices.ContainsFunc(c.peers, stays) {
		return
	}
	// Nor when Nomad is stopping members, and it is not known whether it is stopping them all.
	if c.job == nil && next.Incident != nil && next.Incident.Cause == run.CauseLeft {
		return
	}
	c.adoptVersions()
	if c.job != nil {
		next.Job.Version = max(next.Job.Version, c.job.Ref.Version)
	}
}
