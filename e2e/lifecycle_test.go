package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// notesItsStart is shell that adds "<generation> <rank> <restart count>" to the file "starts".
const notesItsStart = `echo "$ELASTIC_GENERATION $ELASTIC_RANK $ELASTIC_RESTART_COUNT" >> "$SHARED/starts"; `

// instances lists the job's members as Consul's agent has them registered.
func (j *job) instances() []*consul.ServiceEntry {
	j.t.Helper()
	entries, _, err := j.c.Consul.Health().Service("elastic-"+j.ID, "", false, nil)
	must(j.t, err)
	return entries
}

func (j *job) waitTagged(tag string, count int) {
	j.t.Helper()
	eventually(j.t, fmt.Sprintf("%d instances tagged %s", count, tag), func() error {
		var tags []string
		for _, entry := range j.instances() {
			tags = append(tags, entry.Service.Tags...)
		}
		if len(slices.DeleteFunc(slices.Clone(tags), func(t string) bool { return t != tag })) != count {
			return fmt.Errorf("the tags are %q", tags)
		}
		return nil
	})
}

func TestSpareTakesOverAndAllExitZero(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{
		Count: 5, Config: `np = "2:3"`, Script: untilDone,
		// The killed task comes back, so that its allocation can end well too.
		Group: "restart {\nattempts = 1\ndelay = \"5s\"\nmode = \"fail\"\n}",
	})
	before := j.waitGeneration(0, 3)
	j.waitTagged("spare", 2)
	for _, alloc := range j.allocs() {
		seated := slices.ContainsFunc(before.Seats, func(s run.Seat) bool { return s.Alloc == alloc.ID })
		if workers := devcluster.Workers(j.agentPid(alloc.ID)); !seated && len(workers) > 0 {
			t.Errorf("spare %s runs %v", alloc.Name, workers)
		}
	}

	victim := before.Seats[1]
	j.workerPids(before.Seats...)
	j.signalMember(victim.Alloc, syscall.SIGKILL)
	after := j.waitGeneration(before.Number, 3)
	if after.Seats[0].Member != before.Seats[0].Member || after.Seats[2].Member != before.Seats[2].Member || after.Seats[1].Alloc == victim.Alloc {
		t.Errorf("a spare did not take just the lost seat:\nbefore %+v\nafter  %+v", before.Seats, after.Seats)
	}
	j.workerPids(after.Seats...)
	j.finish()
	for _, alloc := range j.waitComplete(5) {
		must(t, containsAll(j.lastEvent(alloc.ID, "Terminated"), "Exit Code: 0"))
	}
}

func TestFinishedJobStartsClean(t *testing.T) {
	t.Parallel()
	again := map[string]func(*job){
		"changed": func(j *job) { j.setenv("CHANGED", "yes") },
		"stopped": func(j *job) { j.stop(false) },
		"purged":  func(j *job) { j.stop(true) },
	}
	for name, prepare := range again {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Each run spends its whole budget, so the second would fail on anything that the first left.
			j := sharedCluster(t).run(spec{Count: 2, Config: "max_restarts = 1", Script: notesItsStart + `
				[ "$ELASTIC_GENERATION" = 1 ] || exit 0
				until [ "$(wc -l < "$SHARED/starts")" -ge 2 ]; do sleep 0.1; done
				exit 3`})
			var previous string
			for round := range 2 {
				if round > 0 {
					must(t, os.Remove(filepath.Join(j.Dir, "starts")))
					prepare(j)
					j.register()
				}
				starts := j.waitLines("starts", 4)
				previous = j.waitRun("a new run to succeed", func(record *run.Run) bool {
					return record.ID != previous && record.Phase == run.Succeeded
				}).ID
				j.waitComplete(2)
				if slices.Sort(starts); !slices.Equal(starts, []string{"1 0 0", "1 1 0", "2 0 1", "2 1 1"}) {
					t.Errorf("run %d started generation, rank and restart count %q", round+1, starts)
				}
			}
		})
	}
}

func TestLateAllocationStartsNothing(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Clients: 2})
	_, err := c.Nomad.Nodes().ToggleEligibility(c.Clients[1].NodeID, false, nil)
	must(t, err)
	j := c.run(spec{Count: 2, Config: `np = "1:2"`, Script: notesItsStart + untilDone, Group: `
		constraint { distinct_hosts = true }
		network {
			port "held" { static = ` + strconv.Itoa(c.Clients[0].SparePort) + ` }
		}`})
	j.waitGeneration(0, 1)
	// Otherwise the late allocation would take the first one's place as soon as that ends.
	_, err = c.Nomad.Nodes().ToggleEligibility(c.Clients[0].NodeID, false, nil)
	must(t, err)
	j.finish()
	j.waitComplete(1)

	_, err = c.Nomad.Nodes().ToggleEligibility(c.Clients[1].NodeID, true, nil)
	must(t, err)
	late := j.waitComplete(2)[1]
	must(t, containsAll(j.lastEvent(late.ID, "Terminated"), "Exit Code: 0"))
	if starts := j.lines("starts"); len(starts) != 1 {
		t.Errorf("workers were started as %q, want just one", starts)
	}
}

func TestWorkersOutliveThePluginAndTheClient(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{})
	client := c.Clients[0]
	good := c.run(spec{Count: 2, Config: "nproc = 2", Script: untilDone + `; echo "worker $ELASTIC_RANK is done"`})
	bad := c.run(spec{Config: "max_restarts = 0", Script: untilDone + "; exit 9"})
	whileAway := c.run(spec{Config: "max_restarts = 0", Script: untilDone + "; exit 5"})
	g := good.waitGeneration(0, 2)
	pids := good.workerPids(g.Seats...)
	bad.workerPids(bad.waitGeneration(0, 1).Seats...)
	whileAway.workerPids(whileAway.waitGeneration(0, 1).Seats...)
	// Nomad can recover a task only once it has stored its handle.
	for _, j := range []*job{good, bad, whileAway} {
		j.waitEvent("Started")
	}
	unchanged := func(after string) {
		t.Helper()
		// A new job on the client shows that its plugin is at work again.
		c.run(spec{Script: "exit 0"}).waitComplete(1)
		if now := good.workerPids(g.Seats...); !slices.Equal(now, pids) {
			t.Fatalf("after %s the workers are %v, want %v", after, now, pids)
		}
	}

	plugin := client.PluginPid()
	if plugin == 0 {
		t.Fatalf("no plugin among %v", client.Machine.Processes())
	}
	must(t, syscall.Kill(plugin, syscall.SIGKILL))
	eventually(t, "a new plugin", func() error {
		if now := client.PluginPid(); now == 0 || now == plugin {
			return errors.New("there is none")
		}
		return nil
	})
	unchanged("a kill of the plugin")

	client.Stop(syscall.SIGINT)
	whileAway.finish()
	whileAway.waitRun("a failure without Nomad", func(record *run.Run) bool { return record.Phase == run.Failed })
	must(t, client.Start(t.Context()))
	unchanged("a restart of the client")

	good.finish()
	bad.finish()
	good.waitComplete(2)
	good.waitLog("worker 0 is done", "worker 3 is done")
	must(t, containsAll(bad.lastEvent(bad.waitFailed(1)[0].ID, "Terminated"), "exited 9"))
	must(t, containsAll(whileAway.lastEvent(whileAway.waitFailed(1)[0].ID, "Terminated"), "exited 5"))
	if record, err := good.record(); err != nil || record.Generation.Number != g.Number {
		t.Errorf("the run is %s (%v), want generation %d", describeRun(record), err, g.Number)
	}
}

func TestStopLeavesNothing(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{})
	// The workers ignore the stop signal, and each has a descendant that left its session and its parent.
	j := c.run(spec{Count: 3, Config: "np = 2\nnproc = 2", Task: `kill_timeout = "1s"`,
		Script: `trap '' TERM; (setsid sleep 1000 &); ` + notesItsStart + untilDone})
	j.waitLines("starts", 4)
	j.waitTagged("spare", 1)
	var pids []int
	for _, alloc := range j.allocs() {
		agent := j.agentPid(alloc.ID)
		pids = append(pids, agent)
		for _, process := range devcluster.Descendants(agent) {
			pids = append(pids, process.Pid)
		}
	}
	if sessions, _, err := c.Consul.Session().List(nil); err != nil || len(sessions) < 3 || len(pids) < 3+4+4 {
		t.Fatalf("the running job has %d sessions (%v) and %d processes", len(sessions), err, len(pids))
	}

	c.cli("nomad", "job", "stop", "-detach", j.ID)
	j.waitEnded(3)
	if i := slices.IndexFunc(pids, devcluster.Alive); i >= 0 {
		t.Errorf("process %d outlived its task: %v", pids[i], c.Processes())
	}
	eventually(t, "the job's sessions and service to go", func() error {
		sessions, _, err := c.Consul.Session().List(nil)
		must(t, err)
		services, err := c.Consul.Agent().Services()
		must(t, err)
		checks, err := c.Consul.Agent().Checks()
		must(t, err)
		if left := len(sessions) + len(services) + len(checks) + len(j.instances()); left > 0 {
			return fmt.Errorf("left are %d sessions, services %v and checks %v", len(sessions), services, checks)
		}
		return nil
	})
	for _, process := range c.Processes() {
		if argv := strings.Join(process.Argv, " "); strings.HasPrefix(argv, "sleep") || process.AgentOf() != "" {
			t.Errorf("left is %v", process)
		}
	}
}
