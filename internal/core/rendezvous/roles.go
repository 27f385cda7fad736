package rendezvous

import (
	"cmp"
	"fmt"
	"slices"

	"nomad-driver-elastic/internal/core/run"
)

// mainRoles come first, in this order, since frameworks expect them to lead.
var mainRoles = []string{"chief", "trainer", "worker"}

func precedence(role string) int {
	if i := slices.Index(mainRoles, role); i >= 0 {
		return i
	}
	return len(mainRoles)
}

// updateRoles works out each role's np from the jobspec, the groups' counts and the np keys.
func (c *council) updateRoles() error {
	c.updateSlots()
	counts := map[string]int{}
	var names []string
	for _, slot := range c.next.Slots {
		if slot.Role != "" && slot.Count > 0 {
			if counts[slot.Role] == 0 {
				names = append(names, slot.Role)
			}
			counts[slot.Role] += slot.Count
		}
	}
	if !c.policy.RolesAsWritten {
		slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(precedence(a), precedence(b)) })
	}

	var roles []run.Role
	for _, name := range names {
		role := run.Role{Name: name, Step: 1, Key: run.MainNPKey + "-" + name}
		if i := slices.IndexFunc(c.run.Roles, func(r run.Role) bool { return r.Name == name }); i >= 0 {
			role = c.run.Roles[i]
		} else if name == scalableRole(names) && !slices.ContainsFunc(c.run.Roles, func(r run.Role) bool { return r.Key == run.MainNPKey }) {
			role.Key = run.MainNPKey
		}
		if err := c.sizeRole(&role, counts[name]); err != nil {
			return err
		}
		roles = append(roles, role)
	}
	c.next.Roles = roles
	return nil
}

// scalableRole is the role that the plain np key speaks for. There is only ever one chief.
func scalableRole(names []string) string {
	sorted := slices.SortedFunc(slices.Values(names), func(a, b string) int {
		return cmp.Or(cmp.Compare(precedence(a), precedence(b)), cmp.Compare(a, b))
	})
	if len(sorted) > 1 && sorted[0] == "chief" {
		return sorted[1]
	}
	return sorted[0]
}

// updateSlots keeps the newest account of the job's groups, so that the run outlasts Nomad's API.
func (c *council) updateSlots() {
	next := &c.next
	switch {
	case c.job != nil && (c.job.Ref.Version > next.SlotsVersion || next.Slots == nil):
		next.Slots, next.SlotsVersion = c.job.Slots, c.job.Ref.Version
	case c.sameJob() && (c.self.Job.Version > next.SlotsVersion || next.Slots == nil):
		next.Slots, next.SlotsVersion = c.slots, c.self.Job.Version
	}
	for i, slot := range next.Slots {
		if slot.Role != "" {
			continue
		}
		if p := c.newest(func(p *peer) bool { return p.Group == slot.Group && p.Task == slot.Task }); p != nil {
			next.Slots = slices.Clone(next.Slots)
			next.Slots[i].Role = p.Role
		}
	}
}

func (c *council) slotOf(p *peer) *run.Slot {
	for i := range c.next.Slots {
		if slot := &c.next.Slots[i]; slot.Group == p.Group && slot.Task == p.Task {
			return slot
		}
	}
	return nil
}

// sizeRole sets a role's np. Of the jobspec, the count and the key, the last to change wins.
func (c *council) sizeRole(role *run.Role, count int) error {
	member := c.newest(func(p *peer) bool { return p.Role == role.Name })
	if member == nil {
		return nil
	}
	if err := c.checkAgreement(member); err != nil {
		return err
	}
	role.Step = member.Policy.Step
	spec, followsCount := member.Policy.NP, !member.Policy.NP.IsSet()
	if followsCount {
		if count > run.MaxMembers {
			return fmt.Errorf("count = %d: the limit is %d members", count, run.MaxMembers)
		}
		size := max(count/role.Step, 1) * role.Step
		spec = run.NP{Min: size, Max: size}
	}

	key, exists := c.Store.NP[role.Key]
	edited, err := run.ParseNP(key.Value)
	if err == nil {
		err = edited.CheckStep(role.Step)
	}
	// A range that an operator set goes on holding while the count stays inside it.
	countFitsEdit := followsCount && role.Spec.IsSet() && err == nil && edited.Min <= count && count <= edited.Max
	role.Rejected = ""
	switch {
	case spec != role.Spec && !countFitsEdit:
		role.NP = spec
		c.setNPKey(role, key)
	case !exists:
		c.setNPKey(role, key)
	case err != nil:
		role.Rejected = fmt.Sprintf("%s = %.40q in Consul is ignored: %v; np stays %s", role.Key, key.Value, err, role.NP)
	default:
		role.NP = edited
	}
	role.Spec = spec
	return nil
}

func (c *council) setNPKey(role *run.Role, old run.Text) {
	if c.np == nil {
		c.np = map[string]run.Text{}
	}
	c.np[role.Key] = run.Text{Value: role.NP.String(), Index: old.Index}
}

// checkAgreement compares members of one job version only: across versions, the job is being updated.
func (c *council) checkAgreement(member *peer) error {
	for _, p := range c.peers {
		if !c.usable(p) || p.Role != member.Role || p.Job.Version != member.Job.Version {
			continue
		}
		if err := run.Disagreement(member.Role, member.Group, member.Policy, p.Group, p.Policy); err != nil {
			return err
		}
	}
	return nil
}
