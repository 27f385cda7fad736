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
func (c *coordinator) judge(incident run.Incident) {
	incident.Judged = true
	incident.Reason += c.overdueNote()
	if incident.Interrupted {
		incident.Cause = run.CauseLost
	}
	c.next.Incident = &incident
	for _, p := range c.seated {
		if p.lost() && !slices.Contains(c.next.Departed, p.seat.Alloc) {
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
		cause.Peers = c.countWorkers() - 1
		incident.Reason = cause.String()
		switch {
		case cause.StartOver:
			incident.Cause = run.CauseRequested
			incident.Reason = fmt.Sprintf("rank %d on %s asked for a restart: %s", cause.Rank, cause.Node, cause.Summary)
		case exitedWith(cause, culprit.Policy.FreeExitCodes):
			incident.Cause = run.CauseRequested
			incident.Reason = fmt.Sprintf("rank %d on %s asked for a restart with exit code %d",
				cause.Rank, cause.Node, cause.ExitCode)
		default:
			c.next.LastFailure = cause
		}
	}
	causes := map[run.Cause]int{}
	maps.Copy(causes, c.stored.Causes)
	causes[incident.Cause]++
	c.next.Causes = causes

	if code, why := c.reasonToEnd(incident.Cause, cause, culprit); code != "" {
		if cause != nil {
			c.next.ExitCode = cause.ExitCode
		}
		c.end(run.Failed, code, incident.Reason+"; "+why)
		return
	}
	charged := incident.Cause == run.CauseFailure || incident.Cause == run.CauseHang
	// A free exit code is slowed down too, since nothing else bounds a loop of those.
	incident.Backoff = c.countQuickFailures(charged || (cause != nil && !cause.StartOver))
	if charged {
		c.next.Restarts++
		if culprit != nil {
			c.blame(culprit, cause)
		}
	}
}

// reasonToEnd says why the run cannot go on after an incident, and is empty if it can.
func (c *coordinator) reasonToEnd(kind run.Cause, cause *run.Failure, culprit *peer) (run.Code, string) {
	switch {
	case kind == run.CauseRequested && !c.fixed:
	case c.policy.Tolerance == run.TolerateNothing:
		return run.CodeNotTolerated, toleranceSetting(c.policy) + " allows no new generation"
	case kind != run.CauseFailure && kind != run.CauseHang:
	case cause != nil && exitedWith(cause, culprit.Policy.FatalExitCodes):
		return run.CodeFatalExit, "that code is in fatal_exit_codes"
	case cause != nil && cause.NotStarted && !cause.Symptom && len(c.stored.History) <= 1:
		return run.CodeStartFailed, "a first start is not retried"
	case c.next.Restarts >= c.next.MaxRestarts:
		return run.CodeNoRestartsLeft, fmt.Sprintf("max_restarts = %d is used up", c.next.MaxRestarts)
	}
	return "", ""
}

func exitedWith(f *run.Failure, codes []int) bool {
	return f.Signal == "" && !f.Hung && !f.NotStarted && slices.Contains(codes, f.ExitCode)
}

// firstCause returns a copy of the failure that most likely brought the others about: an error of
// a worker's own before a lost connection, and then the earliest.
func (r roster) firstCause() *run.Failure {
	var first *run.Failure
	for _, p := range r.seated {
		if !p.started || p.Failure == nil {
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
