package rendezvous

import (
	"fmt"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// passStopBarrier waits until no old worker runs, and then judges the incident. It reports whether
// the run goes on to gather its next generation.
func (c *coordinator) passStopBarrier() bool {
	stopping := c.stored.Stage() == run.StageStopping
	if stopping {
		c.next.Incident = c.withDepartures(*c.stored.Incident)
	}
	holdouts := c.holdouts()
	handingOver := c.handOver(len(holdouts) == 0)
	if len(holdouts) > 0 {
		c.awaitHoldouts(holdouts)
		return false
	}
	if handingOver {
		// A leaver's kill_timeout bounds this.
		c.noteWait(waitOn(run.CodeHandover, "members that are leaving to hand over their state"))
		return false
	}
	if len(c.next.Doubted) > 0 {
		// The roll call ends within a third of a lease, and a dead member must neither get a seat nor set the policy.
		return false
	}
	if stopping {
		c.judge(*c.next.Incident)
	}
	return !c.next.Phase.Over()
}

// holdouts returns the members that may still have workers.
func (c *coordinator) holdouts() []*peer {
	stopping := c.stored.Stage() == run.StageStopping
	var holdouts []*peer
	for _, p := range c.peers {
		switch {
		case p.lost():
		case stopping && p.seat != nil && !p.ready, p.connected() && p.Running:
			holdouts = append(holdouts, p)
		case c.stored.Generation.Number == 0 && p.liveness == reconnecting && p.Running:
			// It is a member of the run before.
			holdouts = append(holdouts, p)
		case c.stored.Generation.Number == 0 && p.connected() && p.State.Unsaved:
			// It is writing the state of the run before, which this one resumes from.
			holdouts = append(holdouts, p)
		}
	}
	return holdouts
}

func (c *coordinator) awaitHoldouts(holdouts []*peer) {
	text := names(holdouts) + " to stop"
	// A short join_timeout must not fail the run before a holdout can report that it is cut off.
	limit := c.policy.StopGrace + max(c.policy.JoinTimeout, NoticeTime+3*c.policy.Lease)
	if c.dueOrWake(c.timers.phaseSince.Add(limit)) {
		c.end(run.Failed, run.CodeStopTimeout,
			fmt.Sprintf("waited stop_grace and join_timeout = %s for %s", c.policy.JoinTimeout, text))
		return
	}
	c.noteWait(waitOn(run.CodeWorkersStopping, text))
}

// withDepartures turns a failure into a loss when a member turns out to have gone, since the
// crashes in its peers are usually seen first. It also notes who was lost during a planned stop.
func (r roster) withDepartures(incident run.Incident) *run.Incident {
	departure := r.departure(true)
	if departure == nil {
		return &incident
	}
	if incident.Cause != run.CauseLost && !incident.Cause.Planned() {
		// The generation is broken all the same, so the order to stop stays urgent.
		incident.Cause, incident.Reason = run.CauseLost, departure.Reason
	}
	for _, id := range departure.Lost {
		if !slices.Contains(incident.Lost, id) {
			incident.Lost = append(slices.Clip(incident.Lost), id)
		}
	}
	return &incident
}

// gather forms the next generation once its members are there.
func (c *coordinator) gather() {
	plan := c.planner().plan(func(p *peer) bool { return p.ready })
	if plan.members == nil && !c.awaitPreparation() {
		c.awaitMembers(plan.shortage)
		return
	}
	if c.timers.shortSince = (time.Time{}); plan.members == nil {
		return
	}
	if c.settling(plan) {
		c.noteWait(waitOn(run.CodeMembersStarting, "members that Nomad is still starting"))
		return
	}
	if c.giveWayToNewRun() || c.awaitNomadOnOldMembers(plan.members) {
		return
	}
	if pause, why := c.backoff(plan.members); pause > 0 && !c.dueOrWake(c.timers.phaseSince.Add(pause)) {
		c.noteWait(waitOn(run.CodeBackoff, "the end of "+why))
		return
	}
	c.form(plan.members)
}

func (c *coordinator) planner() planner {
	return planner{roster: c.roster, record: &c.next, job: c.job, policy: c.policy}
}

// settling reports whether to hold a plan back for members that are about to arrive.
func (c *coordinator) settling(p plan) bool {
	return c.planner().expecting(p.room) && !c.dueOrWake(c.timers.lastArrival.Add(c.policy.Settle))
}

func (c *coordinator) awaitMembers(shortage wait) {
	if c.timers.shortSince.IsZero() {
		c.timers.shortSince = c.now
	}
	if !c.dueOrWake(c.timers.shortSince.Add(c.policy.JoinTimeout)) {
		c.noteWait(shortage)
		return
	}
	result := fmt.Sprintf("waited join_timeout = %s with %s", c.policy.JoinTimeout, shortage.text)
	if c.next.Incident != nil {
		result += ", after: " + c.next.Incident.Reason
	}
	c.end(run.Failed, run.CodeJoinTimeout, result)
}

// form starts the next generation.
func (c *coordinator) form(members []*peer) {
	next := &c.next
	generation := run.Generation{
		Number:    c.stored.Generation.Number + 1 + c.stored.Skip,
		Restarts:  next.Restarts,
		Reason:    "the run started",
		LeadPorts: map[string]int{},
		Seats:     make([]run.Seat, len(members)),
		State:     c.chooseState(members),
	}
	for i, p := range members {
		generation.Seats[i] = run.Seat{
			Member: p.ID, Alloc: p.Alloc, Node: p.Node, Role: p.Role, Address: p.Address, Beacon: p.Beacon,
			Workers: p.Workers, Ports: p.Ports.Own, DeviceType: p.DeviceType, Auxiliary: p.Auxiliary, Peer: p.Peer,
		}
		if _, led := generation.LeadPorts[p.Role]; !led {
			generation.LeadPorts[p.Role] = p.Ports.Lead
		}
	}
	var cause run.Cause
	if next.Incident != nil {
		cause, generation.Reason = next.Incident.Cause, next.Incident.Reason
	}
	if pause, why := c.backoff(members); pause > 0 {
		generation.Reason += "; after " + why
	}
	next.Phase, next.Generation, next.Incident, next.Skip = run.Running, generation, nil, 0
	next.Handover = run.Handover{}
	c.setWait(wait{})
	c.adoptVersions()
	c.openGeneration(cause)
}
