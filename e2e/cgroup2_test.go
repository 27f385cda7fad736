//go:build cgroup2

package e2e

import (
	"testing"

	"nomad-driver-elastic/internal/dev/devcluster"
)

// TestCgroupV2 fails unless make test-cgroup2 is where it claims to be. There Nomad is root in full, as on a real node.
func TestCgroupV2(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Root: true})
	j := c.run(spec{Config: `np = "1:2"`, Script: `echo "$(cat /proc/self/cgroup) $(ulimit -l)" >> "$SHARED/seen"; ` + untilDone})
	must(t, containsAll(j.waitLines("seen", 1)[0], "0::/nomad.slice/", " unlimited"))
	j.scale(2)
	g := j.waitGeneration(1, 2)
	pids := j.workerPids(g.Seats...)
	must(t, c.Clients[0].Restart(t.Context()))
	j.wantUndisturbed(g, pids)
	j.finish()
	j.waitComplete(2)
}
