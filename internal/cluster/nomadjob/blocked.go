package nomadjob

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// drained says which allocations will not come back, as Nomad replaces none of a batch job that
// a drain stopped.
func drained(job *nomad.Job, allocs []*nomad.AllocationListStub) string {
	if ref(job).Service {
		return ""
	}
	names := map[string]bool{}
	for _, alloc := range allocs {
		if alloc.JobVersion == value(job.Version) && alloc.DesiredDescription == "alloc is being migrated" {
			names[alloc.Name] = true
		}
	}
	for _, alloc := range allocs {
		if active(alloc) && alloc.DesiredStatus == nomad.AllocDesiredStatusRun {
			delete(names, alloc.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("a drain stopped %d of this batch job's allocations, which Nomad does not replace until the job is scaled", len(names))
}

// blocked says which allocations Nomad cannot place, and why.
func blocked(job *nomad.Job, evals []*nomad.Evaluation) string {
	var latest *nomad.Evaluation
	isBlocked := false
	for _, eval := range evals {
		isBlocked = isBlocked || eval.Status == nomad.EvalStatusBlocked
		if len(eval.FailedTGAllocs) > 0 && (latest == nil || eval.ModifyIndex > latest.ModifyIndex) {
			latest = eval
		}
	}
	if !isBlocked || latest == nil {
		return ""
	}
	total := 0
	var reasons []string
	for _, group := range job.TaskGroups {
		if metric := latest.FailedTGAllocs[value(group.Name)]; metric != nil {
			total += metric.CoalescedFailures + 1
			reasons = append(reasons, obstacles(group, metric)...)
		}
	}
	slices.Sort(reasons)
	why := strings.Join(slices.Compact(reasons), ", ")
	switch total {
	case 0:
		return ""
	case 1:
		return "1 allocation is blocked: " + why
	}
	return fmt.Sprintf("%d allocations are blocked: %s", total, why)
}

func obstacles(group *nomad.TaskGroup, metric *nomad.AllocationMetric) []string {
	var devices []string
	for _, task := range group.Tasks {
		for _, device := range value(task.Resources).Devices {
			devices = append(devices, device.Name)
		}
	}
	name := func(obstacle string) string {
		if strings.Contains(obstacle, "devices") && len(devices) > 0 {
			return strings.Join(devices, " or ")
		}
		return obstacle
	}
	var reasons []string
	for dimension := range maps.Keys(metric.DimensionExhausted) {
		reasons = append(reasons, "out of "+name(dimension))
	}
	if len(reasons) > 0 {
		return reasons
	}
	for constraint := range maps.Keys(metric.ConstraintFiltered) {
		if device := name(constraint); device != constraint {
			reasons = append(reasons, "no node has enough "+device)
		} else {
			reasons = append(reasons, "nodes ruled out by "+constraint)
		}
	}
	if len(reasons) == 0 {
		return []string{"no node is eligible"}
	}
	return reasons
}
