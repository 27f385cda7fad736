package rendezvous

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/core/run"
)

// planner picks and orders the members of the next generation. It changes nothing.
type planner struct {
	roster
	record *run.Run
	// job may be nil.
	job    *run.Job
	policy *run.Policy
}

// plan is the generation that could form now.
type plan struct {
	// members is in node-rank order, or nil if no generation can form.
	members []*peer
	// shortage says why none can.
	shortage wait
	// room names the roles that would take more members.
	room map[string]bool
}

// plan picks the members of the next generation from those that are available.
func (pl planner) plan(available func(*peer) bool) plan {
	result := plan{room: map[string]bool{}}
	var shortages []string
	for _, slot := range pl.record.Slots {
		if slot.Role == "" && slot.Count > 0 {
			shortages = append(shortages, fmt.Sprintf("no member of group %q", slot.Group))
		}
	}
	for _, role := range pl.record.Roles {
		chosen, present := pl.choose(role, available)
		if len(chosen) == 0 {
			shortages = append(shortages, pl.shortageOf(role, present))
		}
		result.members = append(result.members, chosen...)
		result.room[role.Name] = len(chosen) < role.NP.Fit(role.NP.Max, role.Step)
	}
	switch {
	case len(shortages) > 0:
	case len(result.members) == 0:
		shortages = []string{"no group of elastic tasks with a count above 0"}
	case len(result.members) > run.MaxMembers:
		shortages = []string{fmt.Sprintf("%d members in all roles, over the limit of %d", len(result.members), run.MaxMembers)}
	default:
		result.members = pl.order(result.members)
		return result
	}
	shortage := waitOn(run.CodeTooFewMembers, strings.Join(shortages, "; "))
	if noRoom := pl.noRoom(); noRoom.text != "" {
		shortage = wait{shortage.text + "; " + noRoom.text, append(shortage.codes, noRoom.codes...)}
	}
	return plan{shortage: shortage}
}

func (pl planner) shortageOf(role run.Role, present int) string {
	if !role.NP.IsSet() {
		return fmt.Sprintf("no member of role %q", role.Name)
	}
	text := fmt.Sprintf("%d of %s", present, run.Count(role.NP.Least(role.Step), "member"))
	if len(pl.record.Roles) > 1 {
		text += fmt.Sprintf(" of role %q", role.Name)
	}
	return text
}

// noRoom is the wait for allocations that Nomad cannot place, if there are any.
func (pl planner) noRoom() wait {
	if pl.job == nil || pl.job.Blocked == "" {
		return wait{}
	}
	return waitOn(run.CodeNoRoom, pl.job.Blocked)
}

// choose returns the members that a role should run with, or none, and how many it could pick from.
func (pl planner) choose(role run.Role, available func(*peer) bool) (chosen []*peer, present int) {
	var unbanned, banned []*peer
	for _, p := range pl.peers {
		if !p.eligible() || p.Role != role.Name || !available(p) {
			continue
		}
		if ban := pl.record.BanOn(&p.Profile); ban == nil {
			unbanned = append(unbanned, p)
		} else if !ban.Eject {
			banned = append(banned, p)
		}
	}
	present = len(unbanned) + len(banned)
	size := role.NP.Fit(len(unbanned), role.Step)
	if least := role.NP.Least(role.Step); size == 0 && present >= least {
		// A member that was set aside is better than no training.
		size = least
	}
	slices.SortFunc(unbanned, pl.byPriority)
	slices.SortFunc(banned, pl.byPriority)
	return append(unbanned, banned...)[:size], present
}

// byPriority puts first survivors, and last those that Nomad is about to stop.
func (pl planner) byPriority(a, b *peer) int {
	// A scale-down stops the highest indexes, so those beyond the count are about to go.
	beyondCount := func(p *peer) bool {
		slot := p.slotIn(pl.record.Slots)
		return slot != nil && p.AllocIndex >= slot.Count
	}
	order := cmp.Or(falseFirst(!pl.survivor(a), !pl.survivor(b)), falseFirst(beyondCount(a), beyondCount(b)))
	if order != 0 {
		return order
	}
	if pl.survivor(a) {
		return cmp.Compare(a.nodeRank, b.nodeRank)
	}
	written := func(p *peer) int {
		return slices.IndexFunc(pl.record.Slots, func(slot run.Slot) bool { return slot.Group == p.Group })
	}
	return cmp.Or(cmp.Compare(written(a), written(b)), cmp.Compare(a.Group, b.Group),
		cmp.Compare(a.AllocIndex, b.AllocIndex), cmp.Compare(a.Task, b.Task), cmp.Compare(a.id, b.id))
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

func (pl planner) survivor(p *peer) bool {
	return p.seat != nil && (pl.record.Incident == nil || !slices.Contains(pl.record.Incident.Lost, p.id))
}

// expecting reports whether a role with room has a member on its way.
func (pl planner) expecting(room map[string]bool) bool {
	anyRoom := false
	for _, hasRoom := range room {
		anyRoom = anyRoom || hasRoom
	}
	if !anyRoom {
		return false
	}
	if pl.job == nil || pl.job.Scheduling {
		return true
	}
	type task struct{ alloc, name string }
	accounted := map[task]bool{}
	for _, p := range pl.peers {
		if !p.connected() {
			continue
		}
		accounted[task{p.Alloc, p.Task}] = true
		notReadyYet := p.seat == nil && room[p.Role] && !p.ready
		if p.eligible() && (notReadyYet || p.Job.Version > pl.job.Ref.Version) {
			return true
		}
	}
	for _, alloc := range pl.job.Allocs {
		if alloc.Outgoing || alloc.Troubled || slices.Contains(pl.record.Departed, alloc.ID) {
			continue
		}
		for _, slot := range pl.record.Slots {
			if slot.Group == alloc.Group && room[slot.Role] && !accounted[task{alloc.ID, slot.Task}] {
				return true
			}
		}
	}
	return false
}
