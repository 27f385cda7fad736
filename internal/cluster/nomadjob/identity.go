// Package nomadjob asks Nomad's API what the driver protocol leaves out: a job's version, its
// groups' counts, and which allocations are on their way.
package nomadjob

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
)

// DriverName is what a jobspec calls the driver.
const DriverName = "elastic"

// Identity is where an allocation stands in its job.
type Identity struct {
	Job        run.JobRef
	AllocIndex int
	Slots      []run.Slot
	// Hooks names the group's elastic tasks that have a lifecycle block.
	Hooks []string
	// Conflict is set if tasks of one role disagree on their size.
	Conflict error
}

// Identify reads the job as an allocation has it.
func Identify(ctx context.Context, api *nomad.Client, namespace, allocID string) (Identity, error) {
	alloc, _, err := api.Allocations().Info(allocID, options(ctx, namespace))
	if client.KindOf(err) == client.UnknownAllocation {
		// That is how Nomad answers a token that may not read the allocation.
		err = fmt.Errorf("%w: %w", client.ErrRefused, err)
	}
	if err != nil {
		return Identity{}, explain(err, namespace)
	}
	if alloc.Job == nil {
		return Identity{}, fmt.Errorf("allocation %s has no job", allocID)
	}
	// An allocation is named <job>.<group>[<index>].
	index, _ := strconv.Atoi(strings.TrimSuffix(alloc.Name[strings.LastIndex(alloc.Name, "[")+1:], "]"))
	identity := Identity{Job: ref(alloc.Job), AllocIndex: index, Slots: Slots(alloc.Job), Conflict: conflict(alloc.Job)}
	for _, task := range value(alloc.Job.LookupTaskGroup(alloc.TaskGroup)).Tasks {
		if task.Driver == DriverName && !isMember(task) {
			identity.Hooks = append(identity.Hooks, task.Name)
		}
	}
	return identity, nil
}

// LookUp reads a job. It returns nil only if Nomad itself says that it has no such job.
func LookUp(ctx context.Context, api *nomad.Client, namespace, jobID string) (*nomad.Job, error) {
	job, _, err := api.Jobs().Info(jobID, options(ctx, namespace))
	if client.KindOf(err) == client.JobGone {
		return nil, nil
	}
	return job, err
}

// NodeAddress returns the address that Nomad advertises for allocations on a node.
func NodeAddress(ctx context.Context, client *nomad.Client, namespace, nodeID string) (string, error) {
	node, _, err := client.Nodes().Info(nodeID, options(ctx, namespace))
	if err != nil {
		return "", explain(err, namespace)
	}
	return node.Attributes["unique.network.ip-address"], nil
}

// Probe checks that Nomad's API answers and, with needsToken, that the client may use some namespace.
func Probe(ctx context.Context, api *nomad.Client, needsToken bool) error {
	query := options(ctx, "")
	// Any server will do, which spreads the load of a large cluster.
	query.AllowStale = true
	namespaces, _, err := api.Namespaces().List(query)
	if err == nil && len(namespaces) == 0 {
		err = client.ErrRefused
	}
	if !client.Refused(err) {
		return err
	} else if !needsToken {
		return nil
	}
	return explain(err, "NAME")
}

func options(ctx context.Context, namespace string) *nomad.QueryOptions {
	return (&nomad.QueryOptions{Namespace: namespace}).WithContext(ctx)
}

func explain(err error, namespace string) error {
	if client.Refused(err) {
		return fmt.Errorf(`the Nomad token was refused (%w); it needs the policy: namespace %q { capabilities = ["read-job"] } node { policy = "read" }, on the driver's token or the task's identity`, err, namespace)
	}
	return err
}

func value[T any](pointer *T) (v T) {
	if pointer != nil {
		v = *pointer
	}
	return v
}

func ref(job *nomad.Job) run.JobRef {
	kind := value(job.Type)
	return run.JobRef{
		CreateIndex: value(job.CreateIndex), Version: value(job.Version),
		Service: kind == nomad.JobTypeService || kind == nomad.JobTypeSystem,
	}
}

func isMember(task *nomad.Task) bool {
	return task.Driver == DriverName && value(task.Lifecycle).Hook == ""
}

// Slots returns the job's elastic tasks, but for lifecycle hooks.
func Slots(job *nomad.Job) []run.Slot {
	var slots []run.Slot
	for _, group := range job.TaskGroups {
		policy := value(group.ReschedulePolicy)
		for _, task := range group.Tasks {
			if isMember(task) {
				slots = append(slots, run.Slot{
					Group: value(group.Name), Task: task.Name, Role: role(task), Count: value(group.Count),
					Movable: value(policy.Unlimited) || value(policy.Attempts) > 0,
				})
			}
		}
	}
	return slots
}

// literal returns a config field as text. It reports false for one that the client fills in.
func literal(task *nomad.Task, field string) (string, bool) {
	if task.Config[field] == nil {
		return "", true
	}
	text := fmt.Sprint(task.Config[field])
	return text, !strings.Contains(text, "${")
}

func role(task *nomad.Task) string {
	if text, ok := literal(task, "role"); ok {
		return jobspec.NormalRole(text)
	}
	return ""
}

// conflict finds a disagreement before any worker starts. The coordinator finds those that only
// show on the clients.
func conflict(job *nomad.Job) error {
	type groupPolicy struct {
		group  string
		policy run.Policy
	}
	byRole := map[string]groupPolicy{}
	for _, group := range job.TaskGroups {
		for _, task := range group.Tasks {
			name := role(task)
			text, ok := literal(task, "np")
			np, err := run.ParseNP(text)
			if !isMember(task) || name == "" || !ok || (err != nil && text != "") {
				continue
			}
			mine := groupPolicy{value(group.Name), run.Policy{NP: np}}
			if other, seen := byRole[name]; !seen {
				byRole[name] = mine
			} else if err := run.Disagreement(name, other.group, other.policy, mine.group, mine.policy); err != nil {
				return err
			}
		}
	}
	return nil
}
