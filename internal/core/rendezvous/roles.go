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

// sizing works out each role's np from the jobspec, the groups' counts and the np keys.
type sizing struct {
	roster
	self *run.Profile
	// ownSlots are the job's groups as they were when the coordinator's task started.
	ownSlots []run.Slot
	// job may be nil.
	job  *run.Job
	keys map[string]run.Text

	// writes gathers the new values of np keys.
	writes map[string]run.Text
}

// update sets the slots and roles of a record.
func (z *sizing) update(record *run.Run, policy *run.Policy) error {
	z.updateSlots(record)
	counts := map[string]int{}
	var names []string
	for _, slot := range record.Slots {
		if slot.Role != "" && slot.Count > 0 {
			if counts[slot.Role] == 0 {
				names = append(names, slot.Role)
			}
			counts[slot.Role] += slot.Count
		}
	}
	if !policy.RolesAsWritten {
		slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(precedence(a), precedence(b)) })
	}

	mainKeyTaken := slices.ContainsFunc(record.Roles, func(r run.Role) bool { return r.Key == run.MainNPKey })
	var roles []run.Role
	for _, name := range names {
		role := run.Role{Name: name, Step: 1, Key: run.MainNPKey + "-" + name}
		if i := slices.IndexFunc(record.Roles, func(r run.Role) bool { return r.Name == name }); i >= 0 {
			role = record.Roles[i]
		} else if name == scalableRole(names) && !mainKeyTaken {
			role.Key = run.MainNPKey
		}
		if err := z.sizeRole(&role, counts[name]); err != nil {
			return err
		}
		roles = append(roles, role)
	}
	record.Roles = roles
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
func (z *sizing) updateSlots(next *run.Run) {
	switch {
	case z.job != nil && (z.job.Ref.Version > next.SlotsVersion || next.Slots == nil):
		next.Slots, next.SlotsVersion = z.job.Slots, z.job.Ref.Version
	case z.self.Job.CreateIndex == next.Job.CreateIndex && (z.self.Job.Version > next.SlotsVersion || next.Slots == nil):
		next.Slots, next.SlotsVersion = z.ownSlots, z.self.Job.Version
	}
	for i, slot := range next.Slots {
		if slot.Role != "" {
			continue
		}
		if p := z.newestOf(func(p *peer) bool { return p.Group == slot.Group && p.Task == slot.Task }); p != nil {
			next.Slots = slices.Clone(next.Slots)
			next.Slots[i].Role = p.Role
		}
	}
}

// sizeRole sets a role's np. Of the jobspec, the count and the key, the last to change wins.
func (z *sizing) sizeRole(role *run.Role, count int) error {
	member := z.newestOf(func(p *peer) bool { return p.Role == role.Name })
	if member == nil {
		return nil
	}
	if err := z.checkAgreement(member); err != nil {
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

	key, exists := z.keys[role.Key]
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
		z.setNPKey(role, key)
	case !exists:
		z.setNPKey(role, key)
	case err != nil:
		role.Rejected = fmt.Sprintf("%s = %.40q in Consul is ignored: %v; np stays %s", role.Key, key.Value, err, role.NP)
	default:
		role.NP = edited
	}
	role.Spec = spec
	return nil
}

func (z *sizing) setNPKey(role *run.Role, old run.Text) {
	if z.writes == nil {
		z.writes = map[string]run.Text{}
	}
	z.writes[role.Key] = run.Text{Value: role.NP.String(), Index: old.Index}
}

// checkAgreement compares members of one job version only: across versions, the job is being updated.
func (z *sizing) checkAgreement(member *peer) error {
	for _, p := range z.peers {
		if !p.eligible() || p.Role != member.Role || p.Job.Version != member.Job.Version {
			continue
		}
		if err := run.Disagreement(member.Role, member.Group, member.Policy, p.Group, p.Policy); err != nil {
			return err
		}
	}
	return nil
}
