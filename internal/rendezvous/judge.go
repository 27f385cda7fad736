package rendezvous

import (
	"fmt"
	"maps"
	"slices"
)

// maxDeparted bounds Run.Departed.
const maxDeparted = 32

// judge settles an incident at the stop barrier: it names the cause, charges the budget, and may
// end the run.
func (c *council) judge(incident Incident) {
	incident.Judged = true
	c.next.Incident = &incident
	for _, p := range c.seated {
		if p.lost && !slices.Contains(c.next.Departed, p.seat.Alloc) {
			c.next.Departed = appendBounded(c.next.Departed, p.seat.Alloc, maxDeparted)
		}
	}

	var cause *Failure
	if incident.Cause == CauseFailure || incident.Cause == CauseHang {
		cause = c.firstCause()
	}
	var culprit *peer
	if cause != nil {
		culprit = c.seated[slices.IndexFunc(c.seated, func(p *peer) bool { return p.id == cause.Member })]
		cause.Peers = c.run.Generation.WorldSize() - 1
		incident.Reason = cause.String()
		switch {
		case cause.StartOver:
			incident.Cause = CauseRequested
			incident.Reason = fmt.Sprintf("rank %d on %s asked for a restart: %s", cause.Rank, cause.Node, cause.Summary)
		case exitedWith(cause, culprit.Policy.FreeExitCodes):
			incident.Cause = CauseRequested
			incident.Reason = fmt.Sprintf("rank %d on %s asked for a restart with exit code %d", cause.Rank, cause.Node, cause.ExitCode)
		default:
			c.next.LastFailure = cause
		}
	}
	causes := map[Cause]int{}
	maps.Copy(causes, c.run.Causes)
	causes[incident.Cause]++
	c.next.Causes = causes

	if why := c.verdict(incident.Cause, cause, culprit); why != "" {
		if cause != nil {
			c.next.ExitCode = cause.ExitCode
		}
		c.end(Failed, incident.Reason+"; "+why)
		return
	}
	if incident.Cause == CauseFailure || incident.Cause == CauseHang {
		c.next.Restarts++
		if culprit != nil {
			c.blame(culprit, cause)
		}
	}
}

// verdict says why the run cannot go on after an incident, and is empty if it can.
func (c *council) verdict(kind Cause, cause *Failure, culprit *peer) string {
	switch {
	case kind == CauseRequested:
	case c.policy.Tolerance == TolerateNothing:
		return "elastic_level = -1 allows no new generation"
	case kind != CauseFailure && kind != CauseHang:
	case cause != nil && exitedWith(cause, culprit.Policy.FatalExitCodes):
		return "that code is in fatal_exit_codes"
	case cause != nil && cause.NotStarted && !cause.Symptom && len(c.run.History) <= 1:
		return "a first start is not retried"
	case c.next.Restarts >= c.next.MaxRestarts:
		return fmt.Sprintf("max_restarts = %d is used up", c.next.MaxRestarts)
	}
	return ""
}

func exitedWith(f *Failure, codes []int) bool {
	return f.Signal == "" && !f.Hung && !f.NotStarted && slices.Contains(codes, f.ExitCode)
}

// firstCause returns a copy of the failure that most likely brought the others about: an error of
// a worker's own before a lost connection, and then the earliest.
func (c *council) firstCause() *Failure {
	var first *Failure
	for _, p := range c.seated {
		if !c.tookPart(p) || p.Failure == nil {
			continue
		}
		f := *p.Failure
		f.Member = p.id
		if first == nil || (first.Symptom && !f.Symptom) || (first.Symptom == f.Symptom && f.Lead > first.Lead) {
			first = &f
		}
	}
	return first
}

// blame counts a failure against its member, and sets aside one that keeps being the cause.
func (c *council) blame(culprit *peer, cause *Failure) {
	policy := &culprit.Policy
	if policy.Tolerance == ToleratePeers {
		c.ban(Ban{Member: culprit.id, Until: c.now.Add(policy.JoinTimeout), Eject: true,
			Reason: cause.String() + "; elastic_level = 0 does not restart a member's own workers"})
		return
	}
	streak := Streak{Alloc: culprit.Alloc, Count: 1}
	if c.next.Streak.Alloc == culprit.Alloc {
		streak.Count += c.next.Streak.Count
	}
	c.next.Streak = streak
	// With nobody to compare it to, or no error of its own, the member is not the likely fault.
	if policy.BanAfter == 0 || streak.Count < policy.BanAfter || cause.Symptom || len(c.seated) == 1 {
		return
	}
	ban := Ban{Alloc: culprit.Alloc, Until: c.now.Add(policy.BanFor),
		Reason: fmt.Sprintf("it was the first cause %d times in a row, last as %s", streak.Count, cause)}
	hasSpare := slices.ContainsFunc(c.peers, func(p *peer) bool {
		return p.seat == nil && c.usable(p) && p.Role == culprit.Role && c.next.ban(&p.Profile) == nil
	})
	if !hasSpare {
		if slot := c.slotOf(culprit); slot == nil || !slot.Movable {
			return
		}
		ban.Eject = true
	}
	c.ban(ban)
	c.next.Streak = Streak{}
	c.next.Incident.Reason += fmt.Sprintf("; %s is set aside for %s", culprit, policy.BanFor)
}

func (c *council) ban(ban Ban) { c.next.Bans = append(slices.Clip(c.next.Bans), ban) }

func (c *council) expireBans() {
	c.next.Bans = nil
	for _, ban := range c.run.Bans {
		if !c.reached(ban.Until) {
			c.next.Bans = append(c.next.Bans, ban)
		}
	}
}

// ban returns the ban on a member, or nil. Only the coordinator's clock ends one.
func (r *Run) ban(p *Profile) *Ban {
	for i := range r.Bans {
		if r.Bans[i].Covers(p) {
			return &r.Bans[i]
		}
	}
	return nil
}
