package rendezvous

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/core/run"
)

// plan is the generation that could form now.
type plan struct {
	// members is in node-rank order.
	members []*peer
	// shortage says why there is none.
	shortage string
	// room names the roles that would take more members.
	room map[string]bool
}

// plan picks the members of the next generation from those that are available.
func (c *council) plan(available func(*peer) bool) plan {
	result := plan{room: map[string]bool{}}
	var shortages []string
	for _, slot := range c.next.Slots {
		if slot.Role == "" && slot.Count > 0 {
			shortages = append(shortages, fmt.Sprintf("no member of group %q", slot.Group))
		}
	}
	for _, role := range c.next.Roles {
		chosen, present := c.choose(role, available)
		if len(chosen) == 0 {
			shortages = append(shortages, c.shortageOf(role, present))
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
		result.members = c.order(result.members)
		return result
	}
	if blocked := c.blocked(); blocked != "" {
		shortages = append(shortages, blocked)
	}
	return plan{shortage: strings.Join(shortages, "; ")}
}

func (c *council) shortageOf(role run.Role, present int) string {
	if !role.NP.IsSet() {
		return fmt.Sprintf("no member of role %q", role.Name)
	}
	text := fmt.Sprintf("%d of %s", present, run.Count(role.NP.Least(role.Step), "member"))
	if len(c.next.Roles) > 1 {
		text += fmt.Sprintf(" of role %q", role.Name)
	}
	return text
}

func (c *council) blocked() string {
	if c.job == nil {
		return ""
	}
	return c.job.Blocked
}

// choose returns the members that a role should run with, or none, and how many it could pick from.
func (c *council) choose(role run.Role, available func(*peer) bool) (chosen []*peer, present int) {
	var welcome, benched []*peer
	for _, p := range c.peers {
		if !c.usable(p) || p.Role != role.Name || !available(p) {
			continue
		}
		if ban := c.next.BanOn(&p.Profile); ban == nil {
			welcome = append(welcome, p)
		} else if !ban.Eject {
			benched = append(benched, p)
		}
	}
	present = len(welcome) + len(benched)
	size := role.NP.Fit(len(welcome), role.Step)
	if least := role.NP.Least(role.Step); size == 0 && present >= least {
		// A doubtful member is better than no training.
		size = least
	}
	slices.SortFunc(welcome, c.byClaim)
	slices.SortFunc(benched, c.byClaim)
	return append(welcome, benched...)[:size], present
}

// byClaim puts first the members with the best claim to a seat.
func (c *council) byClaim(a, b *peer) int {
	// A scale-down stops the highest indexes, so those beyond the count are about to go.
	beyondCount := func(p *peer) bool {
		slot := c.slotOf(p)
		return slot != nil && p.AllocIndex >= slot.Count
	}
	if order := cmp.Or(falseFirst(!c.survivor(a), !c.survivor(b)), falseFirst(beyondCount(a), beyondCount(b))); order != 0 {
		return order
	}
	if c.survivor(a) {
		return cmp.Compare(a.nodeRank, b.nodeRank)
	}
	written := func(p *peer) int {
		return slices.IndexFunc(c.next.Slots, func(slot run.Slot) bool { return slot.Group == p.Group })
	}
	return cmp.Or(cmp.Compare(written(a), written(b)), cmp.Compare(a.Group, b.Group), cmp.Compare(a.AllocIndex, b.AllocIndex), cmp.Compare(a.Task, b.Task), cmp.Compare(a.id, b.id))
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

func (c *council) survivor(p *peer) bool {
	return p.seat != nil && (c.next.Incident == nil || !slices.Contains(c.next.Incident.Lost, p.id))
}

// settling reports whether to hold a plan back for members that are about to arrive.
func (c *council) settling(p plan) bool {
	return c.expecting(p.room) && !c.reached(c.desk.lastArrival.Add(c.policy.Settle))
}

// expecting reports whether a role with room has a member on its way.
func (c *council) expecting(room map[string]bool) bool {
	anyRoom := false
	for _, hasRoom := range room {
		anyRoom = anyRoom || hasRoom
	}
	if !anyRoom {
		return false
	}
	if c.job == nil || c.job.Scheduling {
		return true
	}
	type task struct{ alloc, name string }
	accounted := map[task]bool{}
	for _, p := range c.peers {
		if !p.Held {
			continue
		}
		accounted[task{p.Alloc, p.Task}] = true
		notReadyYet := p.seat == nil && room[p.Role] && !c.ready(p)
		if c.usable(p) && (notReadyYet || p.Job.Version > c.job.Ref.Version) {
			return true
		}
	}
	for _, alloc := range c.job.Allocs {
		if alloc.Outgoing || alloc.Troubled || slices.Contains(c.next.Departed, alloc.ID) {
			continue
		}
		for _, slot := range c.next.Slots {
			if slot.Group == alloc.Group && room[slot.Role] && !accounted[task{alloc.ID, slot.Task}] {
				return true
			}
		}
	}
	return false
}
