package rendezvous

import (
	"fmt"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// reform takes a run whose generation is over to the next one.
func (c *council) reform() {
	c.dropUnreachable()
	incident := c.run.Incident
	if incident != nil && !incident.Judged {
		incident = c.excuse(*incident)
		c.next.Incident = incident
	}
	if holdouts := c.holdouts(); len(holdouts) > 0 {
		text := names(holdouts) + " to stop"
		// A short join_timeout must not fail the run before a holdout can say that it is cut off.
		if c.reached(c.desk.since.Add(c.policy.StopGrace + max(c.policy.JoinTimeout, NoticeTime+3*c.policy.Lease))) {
			c.end(run.Failed, fmt.Sprintf("waited stop_grace and join_timeout = %s for %s", c.policy.JoinTimeout, text))
			return
		}
		c.waitFor(text, false)
		return
	}
	if len(c.next.Doubted) > 0 {
		// The roll call ends within a third of a lease, and a dead member must neither get a seat nor speak for the run.
		return
	}
	if incident != nil && !incident.Judged {
		if c.judge(*incident); c.next.Phase.Over() {
			return
		}
	}

	plan := c.plan(c.ready)
	if plan.shortage != "" {
		c.waitOutShortage(plan.shortage)
		return
	}
	c.desk.shortSince = time.Time{}
	if c.settling(plan) {
		c.waitFor("members that Nomad is still starting", false)
		return
	}
	if !c.handOver() && !c.mayHoldStraggler(plan.members) {
		c.form(plan.members)
	}
}

// holdouts returns the members that keep the stop barrier shut.
func (c *council) holdouts() []*peer {
	// Once the incident is judged, the old members have all been through the barrier.
	passed := c.run.Incident != nil && c.run.Incident.Judged
	var holdouts []*peer
	for _, p := range c.peers {
		switch {
		case p.lost:
		case p.seat != nil && !passed && !c.ready(p), p.Held && p.Running:
			holdouts = append(holdouts, p)
		case p.Member != nil && p.Running && c.run.Generation.Number == 0 && !c.lapsed(p):
			// It is a member of the run before.
			holdouts = append(holdouts, p)
		}
	}
	return holdouts
}

// excuse turns a failure into a departure when a member turns out to have gone, since the
// crashes in its peers are usually seen first. It also notes who was lost during a planned stop.
func (c *council) excuse(incident run.Incident) *run.Incident {
	departure := c.departure(true)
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

func (c *council) waitOutShortage(shortage string) {
	if c.desk.shortSince.IsZero() {
		c.desk.shortSince = c.now
	}
	if !c.reached(c.desk.shortSince.Add(c.policy.JoinTimeout)) {
		c.waitFor(shortage, true)
		return
	}
	result := fmt.Sprintf("waited join_timeout = %s with %s", c.policy.JoinTimeout, shortage)
	if c.next.Incident != nil {
		result += ", after: " + c.next.Incident.Reason
	}
	c.end(run.Failed, result)
}

// form starts the next generation.
func (c *council) form(members []*peer) {
	next := &c.next
	generation := run.Generation{
		Number:    c.run.Generation.Number + 1 + c.run.Skip,
		Restarts:  next.Restarts,
		Reason:    "the run started",
		LeadPorts: map[string]int{},
		Seats:     make([]run.Seat, len(members)),
	}
	for i, p := range members {
		generation.Seats[i] = run.Seat{
			Member: p.ID, Alloc: p.Alloc, Node: p.Node, Role: p.Role, Address: p.Address, Beacon: p.Beacon,
			Workers: p.Workers, Ports: p.Ports.Own, DeviceType: p.DeviceType, Auxiliary: p.Auxiliary,
		}
		if _, led := generation.LeadPorts[p.Role]; !led {
			generation.LeadPorts[p.Role] = p.Ports.Lead
		}
	}
	var cause run.Cause
	if next.Incident != nil {
		cause, generation.Reason = next.Incident.Cause, next.Incident.Reason
	}
	next.Phase, next.Generation, next.Incident = run.Running, generation, nil
	next.Waiting, next.Short, next.Skip = "", false, 0
	c.adoptVersions()
	c.openGeneration(cause)
}
