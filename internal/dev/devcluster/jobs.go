package devcluster

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

// ParseJob reads a jobspec file with the nomad command, as if it were run in dir. Each variable is "name=value".
func ParseJob(nomadPath, path, dir string, variables ...string) (*nomad.Job, error) {
	cmd := exec.Command(nomadPath, "job", "run", "-output")
	for _, variable := range variables {
		cmd.Args = append(cmd.Args, "-var", variable)
	}
	var stderr strings.Builder
	cmd.Args = append(cmd.Args, path)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, neutralEnviron(), &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("parsing %s: %w: %s", path, err, stderr.String())
	}
	var parsed struct{ Job *nomad.Job }
	err = json.Unmarshal(output, &parsed)
	return parsed.Job, err
}

// JobPrefix is where a job's keys are in Consul, under the default prefix. It ends in a slash.
func JobPrefix(namespace, job string) string {
	return store.JobID{Namespace: namespace, Job: job}.Dir(store.DefaultPrefix)
}

// ReadRun returns a job's run record, or an error while it has none.
func ReadRun(client *consul.Client, namespace, job string) (*run.Run, error) {
	keys := store.Open(client, store.DefaultPrefix, store.JobID{Namespace: namespace, Job: job})
	snapshot, _, err := keys.ReadRun(context.Background(), 0)
	if err != nil {
		return nil, err
	}
	if snapshot.Run == nil {
		return nil, fmt.Errorf("job %q has no run record", job)
	}
	return snapshot.Run, nil
}

// stopJobs gives agents a moment to clean up after themselves.
func (c *Cluster) stopJobs(patience time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	jobs, _, _ := c.Nomad.Jobs().List((&nomad.QueryOptions{Namespace: nomad.AllNamespacesNamespace}).WithContext(ctx))
	for _, job := range jobs {
		if !job.Stop {
			_, _, _ = c.Nomad.Jobs().Deregister(job.ID, false, (&nomad.WriteOptions{Namespace: job.Namespace}).WithContext(ctx))
		}
	}
	for ctx.Err() == nil && slices.ContainsFunc(c.Processes(), func(p Process) bool { return p.AgentOf() != "" }) {
		time.Sleep(50 * time.Millisecond)
	}
}
