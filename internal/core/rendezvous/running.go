package rendezvous

import (
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// symptomPatience is how long the coordinator waits for a cause when it has only seen lost connections.
// Stopping everyone sooner could kill the culprit before it has exited by itself.
const symptomPatience = 2 * time.Second

// sharedFailurePatience is how long it waits, before it sets a member aside, for the others to fail too.
// It covers the differences between machines in importing a framework.
const sharedFailurePatience = 15 * time.Second

// timeLimitExitCode is that of timeout(1).
const timeLimitExitCode = 124

// refillBudget gives the restarts back after enough unbroken training.
func (c *coordinator) refillBudget(runningSince time.Time) {
	if refill := c.policy.RefillAfter; refill > 0 && c.stored.Restarts > 0 && c.dueOrWake(runningSince.Add(refill)) {
		c.next.Restarts, c.next.Streak = 0, run.Streak{}
	}
}

// endAtTimeLimit ends a run that has trained for long enough. Its workers stop as for a planned change.
func (c *coordinator) endAtTimeLimit() bool {
	limit, trained := c.policy.TimeLimit, c.stored.TimeTraining(c.now)
	if c.fixed {
		trained = c.now.Sub(c.stored.Began)
	}
	if limit == 0 || !c.dueOrWake(c.now.Add(limit-trained)) {
		return false
	}
	c.next.ExitCode = timeLimitExitCode
	c.end(run.Failed, run.CodeTimeLimit, "it has trained for time_limit = "+limit.String())
	return true
}

// watchGeneration ends the running generation if something has happened to it.
func (c *coordinator) watchGeneration() {
	if incident := c.departure(false); incident != nil {
		c.interrupt(*incident)
		return
	}
	if cause := c.firstCause(); cause != nil {
		if c.timers.failureSince.IsZero() {
			c.timers.failureSince = c.now
		}
		stillRunning := slices.ContainsFunc(c.seated, func(p *peer) bool { return p.Member == nil || p.Running })
		var patience time.Duration
		if cause.Symptom && stillRunning {
			patience = symptomPatience
		} else if c.mayBeShared(cause) {
			patience = sharedFailurePatience
		}
		if patience == 0 || c.dueOrWake(c.timers.failureSince.Add(patience)) {
			c.interrupt(run.Incident{Cause: run.CauseFailure, Reason: "a worker failed"})
		}
		return
	}
	if c.hung() {
		c.interrupt(run.Incident{Cause: run.CauseHang, Reason: "no progress for hang_timeout"})
		return
	}
	c.considerResize()
}

// departure returns the incident that lost or leaving members amount to, or nil if there are none.
func (r roster) departure(evenFinished bool) *run.Incident {
	var lost, interrupted, left []*peer
	for _, p := range r.seated {
		switch {
		case p.finished && !evenFinished:
		case p.lost() && !p.departing():
			lost = append(lost, p)
		case p.departing() && p.Member != nil && p.Interrupted != "":
			interrupted = append(interrupted, p)
		case p.departing():
			left = append(left, p)
		}
	}
	switch {
	case len(lost) > 0:
		incident := &run.Incident{Cause: run.CauseLost, Reason: "lost " + names(lost)}
		for _, p := range lost {
			incident.Lost = append(incident.Lost, p.id)
		}
		return incident
	case len(interrupted) > 0:
		reason := "lost " + names(interrupted) + ", whose agent " + gotSignal(interrupted[0].Interrupted)
		return &run.Incident{Cause: run.CauseLeft, Interrupted: true, Reason: reason}
	case len(left) > 0:
		return &run.Incident{Cause: run.CauseLeft, Reason: "Nomad stopped " + names(left)}
	}
	return nil
}

// hung reports whether a heartbeat went stale with no checkpoint to explain it, or everyone is
// quiet although the start is over.
func (r roster) hung() bool {
	var stalled, saving, busy, underWay bool
	for _, p := range r.seated {
		if p.finished {
			continue
		}
		var report run.Report
		if p.started {
			report = p.Report
		}
		stalled, saving = stalled || report.Stalled, saving || report.Saving
		if !p.seat.Auxiliary {
			busy, underWay = busy || !report.Quiet, underWay || !report.Starting
		}
	}
	return (stalled && !saving) || (underWay && !busy)
}

// considerResize stops a healthy generation only when a different one can form at once.
func (c *coordinator) considerResize() {
	if c.policy.Tolerance == run.TolerateNothing {
		return
	}
	if slices.ContainsFunc(c.seated, func(p *peer) bool { return p.finished || !p.connected() }) {
		// The run is about to end, or a member could not hear the order to stop.
		return
	}
	plan := c.planner().plan(func(p *peer) bool { return p.seat != nil || p.ready })
	if plan.members == nil {
		if !c.awaitPreparation() {
			c.noteWait(plan.shortage)
		}
		return
	}
	joining := 0
	for _, p := range plan.members {
		if p.seat == nil {
			joining++
		}
	}
	switch {
	case joining == 0 && len(plan.members) == len(c.seated):
		c.noteWait(c.planner().noRoom())
	case joining > 0 && c.settling(plan):
	case joining > 0 && slices.ContainsFunc(plan.members, func(p *peer) bool { return p.Warming }):
		c.noteWait(waitOn(run.CodeWarming, "the next generation's workers to warm up"))
	default:
		c.interrupt(run.Incident{Cause: run.CauseResize, Reason: c.resizeReason(len(plan.members))})
	}
}

// interrupt orders every member to stop its workers.
func (c *coordinator) interrupt(incident run.Incident) {
	c.closeGeneration()
	c.next.Phase, c.next.Incident = run.Forming, &incident
	c.setWait(wait{})
}
