package doctor

import (
	"cmp"
	"context"
	"maps"
	"slices"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/jobspec"
)

// examineUsers finds running jobs that can reach each other's secrets, among those that the token may read.
func examineUsers(ctx context.Context, cluster *remote.Cluster, nodes []*nomad.Node) (findings []Finding) {
	allocs, jobs, err := readRunning(ctx, cluster)
	if err != nil {
		return []Finding{failed(Warning, ", so the jobs' users were not checked", remote.NomadError(err, cluster.Namespace, "read-job"))}
	}
	byID := map[string]*nomad.Node{}
	for _, node := range nodes {
		byID[node.ID] = node
	}
	sharers := map[string][]string{}
	for _, alloc := range allocs {
		job, node := jobs[store.JobID{Namespace: alloc.Namespace, Job: alloc.JobID}], byID[alloc.NodeID]
		if job == nil || node == nil || job.LookupTaskGroup(alloc.TaskGroup) == nil {
			continue
		}
		for _, task := range job.LookupTaskGroup(alloc.TaskGroup).Tasks {
			if user := userOf(task, alloc.Namespace, node); task.Driver == nomadjob.DriverName && user != jobspec.OwnUser {
				sharers[user] = append(sharers[user], alloc.Namespace+"/"+alloc.JobID)
			}
		}
	}
	for _, user := range slices.Sorted(maps.Keys(sharers)) {
		if names := slices.Compact(slices.Sorted(slices.Values(sharers[user]))); len(names) > 1 {
			findings = append(findings, Finding{Warning,
				"The jobs " + nameSome(names) + " all run as " + user + ", so on one node they can signal each other and read each other's secrets",
				`give the tasks user = "@own", or the driver that default_user`})
		}
	}
	return findings
}

func userOf(task *nomad.Task, namespace string, node *nomad.Node) string {
	if node.Attributes[attributePrefix+"enforces.user"] == "false" {
		return "Nomad's own user"
	}
	const attribute = attributePrefix + "default_user"
	return cmp.Or(task.User, node.Attributes[attribute+"."+namespace], node.Attributes[attribute], "the driver's default_user")
}

func readRunning(ctx context.Context, cluster *remote.Cluster) ([]*nomad.AllocationListStub, map[store.JobID]*nomad.Job, error) {
	request, cancel := context.WithTimeout(ctx, 2*remote.RequestTime)
	defer cancel()
	query := remote.Query(request, nomad.AllNamespacesNamespace)
	query.Filter, query.Params = `ClientStatus == "running"`, map[string]string{"task_states": "false"}
	allocs, _, err := cluster.Nomad.Allocations().List(query)
	if err != nil {
		return nil, nil, err
	}
	jobs := map[store.JobID]*nomad.Job{}
	for _, alloc := range allocs {
		jobs[store.JobID{Namespace: alloc.Namespace, Job: alloc.JobID}] = nil
	}
	ids := slices.Collect(maps.Keys(jobs))
	found := make([]*nomad.Job, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(remote.Parallel)
	for i, id := range ids {
		group.Go(func() (err error) {
			found[i], err = cluster.Job(ctx, id)
			return err
		})
	}
	err = group.Wait()
	for i, id := range ids {
		jobs[id] = found[i]
	}
	return allocs, jobs, err
}
