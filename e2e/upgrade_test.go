package e2e

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// TestUpgrade starts jobs on a release, upgrades the clients under them, and goes on with old and new members.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	for _, old := range releases {
		t.Run("from "+old.name(), func(t *testing.T) {
			c := releasedCluster(t, old)
			m := startMixedRun(c, old)
			endOtherJobs := startJobsThatEnd(c)
			upgradeClients(m)
			endOtherJobs()

			t.Log("an old member coordinates")
			m.scale(6)
			m.want(mix{old: 4, new: 2, coordinator: oldMember})
			m.kill(m.follower(newMember))
			m.kill(m.follower(oldMember))
			m.want(mix{old: 3, new: 3, coordinator: oldMember})
			m.killWorker(m.follower(newMember))
			m.scale(5)
			m.want(mix{old: 3, new: 2, coordinator: oldMember, restarts: 1})

			t.Log("a new member coordinates")
			m.killCoordinator(newMember)
			m.want(mix{old: 2, new: 3, coordinator: newMember, restarts: 1})
			wantFieldsKept := m.addUnknownFields()
			m.scale(6)
			m.kill(m.follower(newMember))
			m.kill(m.follower(oldMember))
			m.want(mix{old: 1, new: 5, coordinator: newMember, restarts: 1})
			m.killWorker(m.follower(oldMember))
			m.scale(5)
			m.want(mix{old: 1, new: 4, coordinator: newMember, restarts: 2})
			wantFieldsKept()

			t.Log("an old member takes over the record that a new one wrote")
			m.killCoordinator(oldMember)
			m.want(mix{old: 1, new: 4, coordinator: oldMember, restarts: 2})

			t.Log("the last old member is replaced")
			m.restart(m.coordinator())
			m.want(mix{new: 5, coordinator: newMember, restarts: 2})

			m.finish()
			m.waitComplete(7)
			m.wantSucceeded(2)
		})
	}
}

// releasedCluster has three clients that run a release, each from a plugin_dir of its own.
func releasedCluster(t *testing.T, old release) *cluster {
	released := old.build(t)
	heavy(t)
	return privateCluster(t, devcluster.Options{
		// As root, the new driver must also cope with the cgroups that the old one made.
		Root: os.Geteuid() == 0, Clients: 3,
		EachClient: func(client *devcluster.Client, options *devcluster.ClientOptions) {
			options.PluginDir, options.FirstRelease = client.Dir+"-plugins", true
			must(t, devcluster.InstallPlugins(released.Plugins, options.PluginDir))
		},
	})
}

// upgradeClients upgrades one client at a time, and checks that the new driver has taken over the old agents there.
func upgradeClients(m *mixedRun) {
	t, before := m.t, m.generation
	pids := m.workerPids(before.Seats...)
	for _, client := range m.c.Clients {
		t.Logf("upgrading %s", client.Name)
		must(t, os.RemoveAll(client.Options.PluginDir))
		must(t, devcluster.InstallPlugins(tools.Plugins, client.Options.PluginDir))
		must(t, client.Restart(t.Context()))
		for _, other := range m.c.Clients {
			if old, want := m.release.runsAs(t, waitPlugin(t, other)), other.Index > client.Index; old != want {
				t.Fatalf("%s runs the old driver: %v, want %v", other.Name, old, want)
			}
		}

		rank := slices.IndexFunc(before.Seats, func(s run.Seat) bool { return s.Node == client.Name })
		if rank < 0 {
			t.Fatalf("no member is on %s: %+v", client.Name, before.Seats)
		}
		m.wantOperable(before.Seats[rank], before.FirstRank(rank))

		if after := m.waitGeneration(0, len(before.Seats)); after.Number != before.Number {
			t.Fatalf("the upgrade of %s began generation %d: %s", client.Name, after.Number, after.Reason)
		}
		if now := m.workerPids(before.Seats...); !slices.Equal(now, pids) {
			t.Fatalf("after the upgrade of %s the workers are %v, want %v", client.Name, now, pids)
		}
	}
	m.want(mix{old: 4, coordinator: oldMember})
}

// startJobsThatEnd starts a job for each way in which a task ends. The function that it returns ends them,
// and checks what the new drivers report of their old agents.
func startJobsThatEnd(c *cluster) (end func()) {
	t := c.t
	const lease = `lease = "` + upgradeLease + `"` + "\n"
	succeeds := c.run(spec{Config: lease, Script: checkpointing + `; echo "rank $ELASTIC_RANK is done"`})
	fails := c.run(spec{Config: lease + "max_restarts = 0", Script: checkpointing + "; echo out of luck; exit 9"})
	stopped := c.run(spec{Config: lease, Script: checkpointing, Task: `kill_timeout = "2m"`})
	killed := c.run(spec{Config: lease, Script: `(setsid flock "$SHARED/lock" sleep 1000 &)` + checkpointing})
	for _, j := range []*job{succeeds, fails, stopped, killed} {
		j.waitLines("starts", 1)
		// Nomad can recover a task only once it has stored its handle.
		j.runningAlloc()
	}
	return func() {
		t.Log("an old and a new member succeed together")
		succeeds.scale(2)
		succeeds.waitLines("starts", 3)
		succeeds.finish()
		for _, alloc := range succeeds.waitComplete(2) {
			must(t, containsAll(succeeds.lastEvent(alloc.ID, "Terminated"), "Exit Code: 0"))
		}
		succeeds.waitLog("rank 0 is done", "rank 1 is done")

		t.Log("an old agent's failure keeps its exit code and its cause")
		fails.finish()
		must(t, containsAll(fails.lastEvent(fails.waitFailed(1)[0].ID, "Terminated"),
			"Exit Code: 9", "exited 9", "out of luck"))

		t.Log("a stop gives an old agent's worker time to checkpoint")
		stopped.stop(false)
		stopped.waitComplete(1)
		if saved := stopped.lines("checkpoints"); len(saved) != 1 {
			t.Errorf("the checkpoints are %q, want one", saved)
		}

		t.Log("the new driver ends what a killed old agent leaves behind")
		if lockIsFree(killed) == nil {
			t.Fatal("the worker left no process behind")
		}
		alloc := killed.allocs()[0].ID
		must(t, syscall.Kill(killed.agentPid(alloc), syscall.SIGKILL))
		killed.waitFailed(1)
		must(t, lockIsFree(killed))
		if event := killed.lastEvent(alloc, "Terminated"); !strings.Contains(event, "killed") {
			t.Errorf("the task ended with %q", event)
		}
	}
}
