package rendezvous

import (
	"fmt"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/core/run"
)

// blame counts a failure against its member, and sets aside one that keeps being the cause.
func (c *coordinator) blame(culprit *peer, cause *run.Failure) {
	policy := &culprit.Policy
	if policy.Tolerance == run.ToleratePeers {
		c.ban(run.Ban{Member: culprit.id, Until: c.now.Add(policy.JoinTimeout), Eject: true, Code: run.CodeNotTolerated,
			Reason: cause.String() + "; " + toleranceSetting(policy) + " does not restart a member's own workers"})
		return
	}
	if alike := c.failedAlike(culprit, cause); alike > 0 {
		c.next.Streak = run.Streak{}
		c.next.Incident.Reason += fmt.Sprintf("; %d members failed alike", alike)
		return
	}
	streak := c.streakOf(culprit)
	c.next.Streak = streak
	// With nobody to compare it to, or no error of its own, the member is not the likely fault.
	if policy.BanAfter == 0 || streak.Count < policy.BanAfter || cause.Symptom || len(c.seated) == 1 {
		return
	}
	ban := run.Ban{Alloc: culprit.Alloc, Until: c.now.Add(policy.BanFor), Code: run.CodeRepeatedFailure,
		Reason: fmt.Sprintf("it was the first cause %d times in a row, last as %s", streak.Count, cause)}
	hasSpare := slices.ContainsFunc(c.peers, func(p *peer) bool {
		return p.seat == nil && p.eligible() && p.Role == culprit.Role && c.next.BanOn(&p.Profile) == nil
	})
	if !hasSpare {
		if slot := culprit.slotIn(c.next.Slots); slot == nil || !slot.Movable {
			return
		}
		ban.Eject = true
	}
	c.ban(ban)
	c.next.Streak = run.Streak{}
	c.next.Incident.Reason += fmt.Sprintf("; %s is set aside for %s", culprit, policy.BanFor)
}

func (c *coordinator) ban(ban run.Ban) { c.next.Bans = append(slices.Clip(c.next.Bans), ban) }

func (c *coordinator) expireBans() {
	c.next.Bans = nil
	for _, ban := range c.stored.Bans {
		if !c.dueOrWake(ban.Until) {
			c.next.Bans = append(c.next.Bans, ban)
		}
	}
}

// failedAlike counts the members whose own error is of the same kind as the cause, if they are enough
// to clear its member: two or more, and over half as many as its role has.
func (r roster) failedAlike(culprit *peer, cause *run.Failure) int {
	alike, inRole := 0, 0
	for _, p := range r.seated {
		if p.seat.Role == culprit.seat.Role {
			inRole++
		}
		if p.started && p.Failure != nil && sameKind(p.Failure, cause) {
			alike++
		}
	}
	if alike < 2 || 2*alike <= inRole {
		return 0
	}
	return alike
}

// sameKind compares the exceptions' types alone, since their messages may hold a rank or a path.
func sameKind(a, b *run.Failure) bool {
	typeA, _, _ := strings.Cut(a.Summary, ":")
	typeB, _, _ := strings.Cut(b.Summary, ":")
	return !a.Symptom && !a.Hung && !b.Symptom && !b.Hung && a.ExitCode == b.ExitCode && a.Signal == b.Signal && typeA == typeB
}

// mayBeShared reports whether a failure would set its member aside, while the others may be
// about to fail in the same way. Stopping them now would hide that.
func (c *coordinator) mayBeShared(cause *run.Failure) bool {
	culprit := c.seatedPeer(cause.Member)
	policy := &culprit.Policy
	free := cause.StartOver || exitedWith(cause, policy.FreeExitCodes) || exitedWith(cause, policy.FatalExitCodes)
	if free || policy.Tolerance != run.TolerateAll || policy.BanAfter == 0 || c.streakOf(culprit).Count < policy.BanAfter {
		return false
	}
	undecided := slices.ContainsFunc(c.seated, func(p *peer) bool {
		return p.Member != nil && (!p.started || p.Running && p.Failure == nil)
	})
	return undecided && c.failedAlike(culprit, cause) == 0
}

// streakOf is the streak as it would be with one more failure of a member's.
func (c *coordinator) streakOf(culprit *peer) run.Streak {
	streak := run.Streak{Alloc: culprit.Alloc, Count: 1}
	if c.next.Streak.Alloc == culprit.Alloc {
		streak.Count += c.next.Streak.Count
	}
	return streak
}
