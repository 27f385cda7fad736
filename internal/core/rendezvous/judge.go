package rendezvous

import (
	"fmt"
	"maps"
	"slices"

	"nomad-driver-elastic/internal/core/run"
)

// maxDeparted bounds Run.Departed.
const maxDeparted = 32

// judge settles an incident at the stop barrier: it names the cause, charges the budget, and may
// end the run.
func (c *council) judge(incident run.Incident) {
	incident.Judged = true
	c.next.Incident = &incident
	for _, p := range c.seated {
		if p.lost && !slices.Contains(c.next.Departed, p.seat.Alloc) {
			c.next.Departed = appendBounded(c.next.Departed, p.seat.Alloc, maxDeparted)
		}
	}

	var cause *run.Failure
	if incident.Cause == run.CauseFailure || incident.Cause == run.CauseHang {
		cause = c.firstCause()
	}
	var culprit *peer
	if cause != nil {
		culprit = c.seatedPeer(cause.Member)
		cause.Peers = c.run.Generation.WorldSize() - 1
		incident.Reason = cause.String()
		switch {
		case cause.StartOver:
			incident.Cause = run.CauseRequested
			incident.Reason = fmt.Sprintf("rank %d on %s asked for a restart: %s", cause.Rank, cause.Node, cause.Summary)
		case exitedWith(cause, culprit.Policy.FreeExitCodes):
			incident.Cause = run.CauseRequested
			incident.Reason = fmt.Sprintf("rank %d on %s asked for a restart with exit code %d", cause.Rank, cause.Node, cause.ExitCode)
		default:
			c.next.LastFailure = cause
		}
	}
	causes := map[run.Cause]int{}
	maps.Copy(causes, c.run.Causes)
	causes[incident.Cause]++
	c.next.Causes = causes

	if why := c.verdict(incident.Cause, cause, culprit); why != "" {
		if cause != nil {
			c.next.ExitCode = cause.ExitCode
		}
		c.end(run.Failed, incident.Reason+"; "+why)
		return
	}
	if incident.Cause == run.CauseFailure || incident.Cause == run.CauseHang {
		c.next.Restarts++
		if culprit != nil {
			c.blame(culprit, cause)
		}
	}
}

func (c *council) seatedPeer(id string) *peer {
	return c.seated[slices.IndexFunc(c.seated, func(p *peer) bool { return p.id == id })]
}

// verdict says why the run cannot go on after an incident, and is empty if it can.
func (c *council) verdict(kind run.Cause, cause *run.Failure, culprit *peer) string {
	switch {
	case kind == run.CauseRequested:
	case c.policy.Tolerance == run.TolerateNothing:
		return "elastic_level = -1 allows no new generation"
	case kind != run.CauseFailure && kind != run.CauseHang:
	case cause != nil && exitedWith(cause, culprit.Policy.FatalExitCodes):
		return "that code is in fatal_exit_codes"
	case cause != nil && cause.NotStarted && !cause.Symptom && len(c.run.History) <= 1:
		return "a first start is not retried"
	case c.next.Restarts >= c.next.MaxRestarts:
		return fmt.Sprintf("max_restarts = %d is used up", c.next.MaxRestarts)
	}
	return ""
}

func exitedWith(f *run.Failure, codes []int) bool {
	return f.Signal == "" && !f.Hung && !f.NotStarted && slices.Contains(codes, f.ExitCode)
}

// firstCause returns a copy of the failure that most likely brought the others about: an error of
// a worker's own before a lost connection, and then the earliest.
func (c *council) firstCause() *run.Failure {
	var first *run.Failure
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
