package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// waitMembersHeld waits until so many member keys are held by sessions, and show as training.
func (j *job) waitMembersHeld(count int) {
	j.t.Helper()
	id := store.JobID{Namespace: j.namespace(), Job: j.ID}
	eventually(j.t, "the members' sessions and services", func() error {
		snapshot, _, err := store.Open(j.c.Consul, store.DefaultPrefix, id).ReadAll(j.t.Context(), 0)
		if err != nil {
			return err
		}
		held := slices.DeleteFunc(slices.Clone(snapshot.Members), func(e run.Entry) bool { return !e.Held })
		passing, _, err := j.c.Consul.Health().Service(id.Service(), "training", true, nil)
		if err != nil || !snapshot.Held || len(held) != count || len(passing) != count {
			return fmt.Errorf("run held: %v, %d keys held, %d instances passing, error: %v", snapshot.Held, len(held), len(passing), err)
		}
		return nil
	})
}

// stillRuns fails the test if the generation or its workers change within a period.
func (j *job) stillRuns(g run.Generation, pids []int, period time.Duration) {
	j.t.Helper()
	holds(j.t, "the same generation and workers", period, func() error {
		if i := slices.IndexFunc(pids, func(pid int) bool { return !devcluster.Alive(pid) }); i >= 0 {
			return fmt.Errorf("worker %d is gone", pids[i])
		}
		if record, err := j.record(); err == nil && (record.Phase != run.Running || record.Generation.Number != g.Number) {
			return fmt.Errorf("the run is %s", describeRun(record))
		}
		return nil
	})
}

func (j *job) putKey(name, value string) {
	j.t.Helper()
	_, err := j.c.Consul.KV().Put(&consul.KVPair{Key: j.key(name), Value: []byte(value)}, nil)
	must(j.t, err)
}

func TestWorkersOutlastConsul(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Clients: 2})
	j := c.run(spec{Count: 3, Config: `np = "1:3"` + "\nsettle = \"1m\"", Script: untilDone})
	g := j.waitGeneration(0, 3)
	pids := j.workerPids(g.Seats...)
	before, err := j.record()
	must(t, err)

	for _, fault := range []struct {
		name   string
		strike func()
	}{
		{"a restart", func() { c.StopConsul(syscall.SIGTERM) }},
		{"an outage of several leases", func() {
			c.StopConsul(syscall.SIGKILL)
			j.waitEvent("Running workers go on", "Consul cannot be reached")
			j.stillRuns(g, pids, 4*time.Second)
		}},
		{"the loss of all data", func() { must(t, c.WipeConsul()) }},
	} {
		t.Log(fault.name)
		fault.strike()
		must(t, c.StartConsul(t.Context()))
		j.waitMembersHeld(3)
		j.stillRuns(g, pids, 3*time.Second)
	}
	if after, err := j.record(); err != nil || after.ID != before.ID {
		t.Fatalf("the run was %s and is now %+v: %v", before.ID, after, err)
	}

	t.Log("a fault during an outage")
	c.StopConsul(syscall.SIGKILL)
	must(t, syscall.Kill(pids[1], syscall.SIGKILL))
	j.waitEvent("Waiting to recover from: rank 1", "SIGKILL")
	j.stillRuns(g, []int{pids[0], pids[2]}, time.Second)
	must(t, c.StartConsul(t.Context()))
	next := j.waitGeneration(g.Number, 3)
	if next.Restarts != 1 || !strings.Contains(next.Reason, "rank 1") {
		t.Errorf("generation %d has %d restarts and the reason %q", next.Number, next.Restarts, next.Reason)
	}
	j.finish()
	j.waitComplete(3)
}

func TestRunKeepsItsCountWhileNomadIsAway(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{})
	j := c.run(spec{Count: 2, Script: untilDone})
	j.waitGeneration(0, 2)
	j.scale(3)
	g := j.waitGeneration(1, 3)
	pids := j.workerPids(g.Seats...)

	c.StopServer(syscall.SIGKILL)
	must(t, syscall.Kill(pids[0], syscall.SIGKILL))
	eventually(t, "a new generation of the same size", func() error {
		run, err := j.record()
		if err == nil && (run.Generation.Number == g.Number || len(run.Generation.Seats) != 3) {
			err = fmt.Errorf("the run is %s", describeRun(run))
		}
		return err
	})
	must(t, c.StartServer(t.Context()))
}

func TestUnreadableRecordsAreReported(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Count: 2, Script: untilDone})
	g := j.waitGeneration(0, 2)
	pids := j.workerPids(g.Seats...)

	j.putKey("members/stranger", `{"format": 1, "id": "stranger", "workers": -3}`)
	j.waitEvent("A member record in Consul is ignored", "members/stranger")
	j.putKey("run", `{"format": 1, "id": `)
	j.waitEvent("The run record in Consul cannot be read")
	j.putKey("members/"+g.Seats[1].Member, "\x00\xff")
	j.waitMembersHeld(2)
	j.stillRuns(g, pids, time.Second)

	// A later release's record is not this one's to repair.
	repaired, _, err := j.c.Consul.KV().Get(j.key("run"), nil)
	must(t, err)
	newer := `{"format": 99, "phase": {"new": "shape"}}`
	j.putKey("run", newer)
	j.waitEvent("its format is 99")
	j.stillRuns(g, pids, time.Second)
	if pair, _, err := j.c.Consul.KV().Get(j.key("run"), nil); err != nil || string(pair.Value) != newer {
		t.Fatalf("the newer record became %+v: %v", pair, err)
	}
	j.putKey("run", string(repaired.Value))
	j.finish()
	j.waitComplete(2)
}

func TestRunStartsCleanOverWhatWasLeft(t *testing.T) {
	t.Parallel()
	for name, leftover := range map[string]string{"damaged": "<html>", "newer": `{"format": 99}`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j := sharedCluster(t).prepare(spec{Count: 2, Config: `lease = "2s"`, Script: `echo ran >> "$SHARED/starts"`})
			j.putKey("run", leftover)
			j.putKey("np", "7")
			j.register().waitComplete(2)
			j.waitLines("starts", 2)
		})
	}
}
