package devcluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/rendezvous"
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
	return "elastic/" + url.PathEscape(namespace) + "/" + url.PathEscape(job) + "/"
}

// ReadRun returns a job's run record, or an error while it has none.
func ReadRun(client *consul.Client, namespace, job string) (*rendezvous.Run, error) {
	pair, _, err := client.KV().Get(JobPrefix(namespace, job)+"run", nil)
	if err != nil {
		return nil, err
	}
	if pair == nil || len(pair.Value) == 0 {
		return nil, fmt.Errorf("job %q has no run record", job)
	}
	var run rendezvous.Run
	return &run, json.Unmarshal(pair.Value, &run)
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
