package nomadjob

import (
	"fmt"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/core/run"
)

// Nomad gives the reasons for its placements only as text, and only this file reads it.

// AboutDevices reports whether an exhausted dimension or a constraint of an evaluation concerns devices.
func AboutDevices(metric string) bool { return strings.Contains(metric, "devices") }

func migrated(alloc *nomad.AllocationListStub) bool {
	return alloc.DesiredDescription == "alloc is being migrated"
}

// unplaced says why some of the job's allocations are not coming, as a code and as a sentence.
func unplaced(job *nomad.Job, evals []*nomad.Evaluation, allocs []*nomad.AllocationListStub) (run.Obstacle, string) {
	if obstacle, sentence := blocked(job, evals); obstacle != "" {
		return obstacle, sentence
	}
	if count := drained(job, allocs); count > 0 {
		return run.Drained, fmt.Sprintf("a drain stopped %d of this batch job's allocations, "+
			"which Nomad does not replace until the job is scaled", count)
	}
	if at := slices.IndexFunc(allocs, awaitsItsClient); at >= 0 {
		return run.ClientAway, fmt.Sprintf("the Nomad client on %s is away, and Nomad waits for it for the "+
			"disconnect block's lost_after", allocs[at].NodeName)
	}
	return "", ""
}

func awaitsItsClient(alloc *nomad.AllocationListStub) bool {
	return alloc.ClientStatus == nomad.AllocClientStatusUnknown && alloc.DesiredStatus == nomad.AllocDesiredStatusRun &&
		alloc.NextAllocation == ""
}

// drained counts the allocations that will not come back, as Nomad replaces none of a batch job that
// a drain stopped.
func drained(job *nomad.Job, allocs []*nomad.AllocationListStub) int {
	if ref(job).Service {
		return 0
	}
	names := map[string]bool{}
	for _, alloc := range allocs {
		if alloc.JobVersion == value(job.Version) && migrated(alloc) {
			names[alloc.Name] = true
		}
	}
	for _, alloc := range allocs {
		if Live(alloc) && alloc.DesiredStatus == nomad.AllocDesiredStatusRun {
			delete(names, alloc.Name)
		}
	}
	return len(names)
}

// blocked says which allocations Nomad cannot place, and why.
func blocked(job *nomad.Job, evals []*nomad.Evaluation) (run.Obstacle, string) {
	var latest *nomad.Evaluation
	isBlocked := false
	for _, eval := range evals {
		isBlocked = isBlocked || eval.Status == nomad.EvalStatusBlocked
		if len(eval.FailedTGAllocs) > 0 && (latest == nil || eval.ModifyIndex > latest.ModifyIndex) {
			latest = eval
		}
	}
	if !isBlocked || latest == nil {
		return "", ""
	}
	total, obstacle := 0, run.NoNode
	var reasons []string
	for _, group := range job.TaskGroups {
		if metric := latest.FailedTGAllocs[value(group.Name)]; metric != nil {
			total += metric.CoalescedFailures + 1
			reasons = append(reasons, describeMetric(group, metric)...)
			if len(metric.DimensionExhausted) > 0 {
				obstacle = run.NoRoom
			}
		}
	}
	slices.Sort(reasons)
	why := strings.Join(slices.Compact(reasons), ", ")
	switch total {
	case 0:
		return "", ""
	case 1:
		return obstacle, "1 allocation is blocked: " + why
	}
	return obstacle, fmt.Sprintf("%d allocations are blocked: %s", total, why)
}

func describeMetric(group *nomad.TaskGroup, metric *nomad.AllocationMetric) []string {
	var names []string
	for _, task := range group.Tasks {
		for _, device := range value(task.Resources).Devices {
			names = append(names, device.Name)
		}
	}
	devices := strings.Join(names, " or ")
	var reasons []string
	for dimension := range metric.DimensionExhausted {
		if AboutDevices(dimension) && devices != "" {
			dimension = devices
		}
		reasons = append(reasons, "out of "+dimension)
	}
	if len(reasons) > 0 {
		return reasons
	}
	for constraint := range metric.ConstraintFiltered {
		if AboutDevices(constraint) && devices != "" {
			reasons = append(reasons, "no node has enough "+devices)
		} else if strings.Contains(constraint, "attr.driver.elastic.images") {
			reasons = append(reasons, "an image needs a client that runs as root, with a driver that has images")
		} else if strings.Contains(constraint, "attr.driver.elastic.prepares") {
			reasons = append(reasons, "the job needs a later driver than the clients have")
		} else {
			reasons = append(reasons, "nodes ruled out by "+constraint)
		}
	}
	if len(reasons) == 0 {
		return []string{"no node is eligible"}
	}
	return reasons
}
