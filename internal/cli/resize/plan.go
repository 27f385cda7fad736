// Package resize changes a job's np and its group's count together.
package resize

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
)

// Request is what the operator asked for. All but NP may be left out.
type Request struct {
	NP          run.NP
	Role, Group string
	// Count is the number of allocations for the whole role.
	Count int
}

// Plan is a checked request.
type Plan struct {
	// Role is as it is now. Its Key is empty if no run has an np key for it yet.
	Role run.Role
	NP   run.NP
	// Group's count goes From one To the other, which gives the role Total allocations.
	Group           string
	From, To, Total int
}

// NewPlan checks a request against the job as it stands.
func NewPlan(facts *remote.Facts, status report.Job, request Request) (Plan, error) {
	switch {
	case facts.NomadErr != nil:
		return Plan{}, facts.NomadErr
	case facts.Job == nil, *facts.Job.Stop:
		return Plan{}, errors.New("the job is stopped; run it again instead")
	case status.State == report.Succeeded, status.State == report.Failed:
		return Plan{}, fmt.Errorf("the run has %s, and scaling it would run the job again; use `nomad job run` for that", status.State)
	case status.State == report.Damaged, status.State == report.Yielded:
		return Plan{}, errors.New(status.Reason)
	}
	slots := slotsOf(facts)
	role, err := pickRole(rolesOf(facts.Run(), slots), request.Role)
	if err != nil {
		return Plan{}, err
	}
	if status.State == report.Stopped {
		role.Key = "" // a new run writes its own key
	}
	if err := request.NP.CheckStep(role.Step); err != nil {
		return Plan{}, fmt.Errorf("np = %q: %w", request.NP, err)
	}
	slot, others, err := pickGroup(slots, role.Name, request.Group)
	if err != nil {
		return Plan{}, err
	}
	group := facts.Job.LookupTaskGroup(slot.Group)
	task := group.Tasks[slices.IndexFunc(group.Tasks, func(task *nomad.Task) bool { return task.Name == slot.Task })]
	followsCount := task.Config["np"] == nil
	if role.Key == "" && (!followsCount || request.NP.Min != request.NP.Max) {
		return Plan{}, fmt.Errorf("no member of role %q is running, so it would start with the jobspec's np; change np there", role.Name)
	}
	plan := Plan{Role: role, NP: request.NP, Group: slot.Group, From: slot.Count}
	if plan.Total, err = total(request, role.Step, followsCount, others, group); err != nil {
		return Plan{}, err
	}
	plan.To = plan.Total - others
	return plan, nil
}

// total picks the role's number of allocations: the most that np and the scaling block allow.
func total(request Request, step int, followsCount bool, others int, group *nomad.TaskGroup) (int, error) {
	np, count := request.NP, request.Count
	least, most := 0, run.MaxMembers
	if scaling := group.Scaling; scaling != nil && scaling.Min != nil && scaling.Max != nil {
		least, most = int(*scaling.Min), int(*scaling.Max)
	}
	if count == 0 {
		count = max(np.Fit(others+most, step), np.Least(step))
	}
	switch own := count - others; {
	case count < np.Least(step):
		return 0, fmt.Errorf("--count %d: np = %q needs at least %d", count, np, np.Least(step))
	case followsCount && count > np.Max:
		return 0, fmt.Errorf("--count %d: the jobspec has no np, so a count above %d would replace np = %q; set np there to keep spares", count, np.Max, np)
	case own < 0:
		return 0, fmt.Errorf("the role's other groups have %d allocations, which is more than %d; scale those with --group", others, count)
	case own < least || own > most:
		return 0, fmt.Errorf("count = %d is outside the scaling block of group %q, which has min = %d and max = %d", own, *group.Name, least, most)
	}
	return count, nil
}

// slotsOf returns the job's tasks, with the roles that only the clients could work out.
func slotsOf(facts *remote.Facts) []run.Slot {
	slots := nomadjob.Slots(facts.Job)
	for i, slot := range slots {
		for _, entry := range facts.Keys.Members {
			if slot.Role == "" && entry.Group == slot.Group && entry.Task == slot.Task {
				slots[i].Role = entry.Role
			}
		}
	}
	return slots
}

func rolesOf(record *run.Run, slots []run.Slot) (roles []run.Role) {
	if record != nil {
		roles = slices.DeleteFunc(slices.Clone(record.Roles), func(role run.Role) bool { return !role.NP.IsSet() })
	}
	for _, slot := range slots {
		if slot.Role != "" && !slices.ContainsFunc(roles, func(role run.Role) bool { return role.Name == slot.Role }) {
			roles = append(roles, run.Role{Name: slot.Role, Step: 1})
		}
	}
	return roles
}

// pickRole defaults to the role that the plain np key applies to.
func pickRole(roles []run.Role, typed string) (run.Role, error) {
	var names []string
	for _, role := range roles {
		isDefault := len(roles) == 1 || role.Key == run.MainNPKey
		if (typed == "" && isDefault) || (typed != "" && role.Name == jobspec.NormalRole(typed)) {
			return role, nil
		}
		names = append(names, role.Name)
	}
	if len(roles) == 0 {
		return run.Role{}, errors.New("the job has no members yet")
	}
	return run.Role{}, fmt.Errorf("--role %q: want one of %s", typed, strings.Join(names, ", "))
}

// pickGroup returns the task to scale, and the number of the role's allocations in other groups.
func pickGroup(slots []run.Slot, role, typed string) (picked run.Slot, others int, err error) {
	ofRole := slices.DeleteFunc(slices.Clone(slots), func(slot run.Slot) bool { return slot.Role != role })
	var names []string
	for _, slot := range ofRole {
		names = append(names, slot.Group)
		if slot.Group == typed || (typed == "" && len(ofRole) == 1) {
			picked = slot
		} else {
			others += slot.Count
		}
	}
	if picked.Group == "" {
		return picked, 0, fmt.Errorf("--group %q: want one of the groups of role %q: %s", typed, role, strings.Join(names, ", "))
	}
	if slices.ContainsFunc(slots, func(slot run.Slot) bool { return slot.Group == picked.Group && slot.Task != picked.Task }) {
		return picked, 0, fmt.Errorf("group %q has several elastic tasks, which its count scales together; use `nomad job scale`", picked.Group)
	}
	return picked, others, nil
}

// Reached reports whether the job trains as planned, or as near as Nomad can place it.
func (p Plan) Reached(facts *remote.Facts, status report.Job) bool {
	at := slices.IndexFunc(status.Roles, func(role report.Role) bool { return role.Name == p.Role.Name })
	if at < 0 || status.State != report.Training || facts.Job == nil || facts.Scheduling {
		return false
	}
	role, staying, kept := status.Roles[at], 0, map[string]bool{}
	groups := map[string]bool{}
	for _, slot := range slotsOf(facts) {
		groups[slot.Group] = groups[slot.Group] || slot.Role == role.Name
	}
	for _, alloc := range facts.Allocs {
		kept[alloc.ID] = nomadjob.Live(alloc) && alloc.DesiredStatus == nomad.AllocDesiredStatusRun
		if kept[alloc.ID] && groups[alloc.TaskGroup] {
			staying++
		}
	}
	unsettled := slices.ContainsFunc(status.Members, func(member report.Member) bool {
		return member.NodeRank != nil && (member.State != report.MemberTraining || !kept[member.Alloc])
	})
	placed := staying == p.Total || (staying < p.Total && facts.BlockedBy != "")
	return role.NP == p.NP.String() && placed && !unsettled && role.Members > 0 && role.Members == p.NP.Fit(staying, role.Step)
}
