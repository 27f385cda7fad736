package e2e

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"nomad-driver-elastic/internal/dev/devcluster"
)

// cluster is a cluster as one test sees it.
type cluster struct {
	*devcluster.Cluster
	t testing.TB
}

var sharedState struct {
	sync.Once
	cluster *devcluster.Cluster
	err     error
}

// sharedCluster has two clients and serves every test that harms only its own jobs.
func sharedCluster(t testing.TB) *cluster {
	t.Helper()
	sharedState.Do(func() {
		sharedState.cluster, sharedState.err = devcluster.Start(context.Background(), devcluster.Options{Tools: tools, Clients: 2})
	})
	must(t, sharedState.err)
	return &cluster{sharedState.cluster, t}
}

func closeShared() error {
	if sharedState.cluster == nil {
		return nil
	}
	return sharedState.cluster.Close()
}

// privateCluster starts a cluster that ends with the test.
func privateCluster(t testing.TB, options devcluster.Options) *cluster {
	t.Helper()
	if options.Root {
		needRoot(t)
	}
	if options.Tools.Nomad == "" {
		options.Tools = tools
	}
	c, err := devcluster.Start(t.Context(), options)
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			for _, client := range c.Clients {
				t.Logf("the end of %s's log:\n%s", client.Name, devcluster.Tail(filepath.Join(client.Dir, "agent.log")))
			}
		}
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return &cluster{c, t}
}

// in returns the same cluster for a subtest.
func (c *cluster) in(t testing.TB) *cluster { return &cluster{c.Cluster, t} }

// command prepares "nomad", "consul" or "elastic", pointed at the cluster.
func (c *cluster) command(program string, args ...string) *exec.Cmd {
	paths := map[string]string{"nomad": c.Tools.Nomad, "consul": c.Tools.Consul, "elastic": filepath.Join(repo, "bin", "elastic")}
	cmd := exec.CommandContext(c.t.Context(), paths[program], args...)
	cmd.Env = append(c.Environ(), "PATH="+filepath.Dir(c.Tools.Nomad)+":"+os.Getenv("PATH"))
	return cmd
}

// cli runs a command that must succeed, and returns its standard output.
func (c *cluster) cli(program string, args ...string) string {
	c.t.Helper()
	output, err := c.command(program, args...).Output()
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
		c.t.Fatalf("%s %q: %v\n%s%s", program, args, err, output, exit.Stderr)
	}
	must(c.t, err)
	return string(output)
}
