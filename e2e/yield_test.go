package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cluster/queue"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

const rankWorker = `echo "$ELASTIC_RANK" >> "$SHARED/ranks"; ` + untilDone

// smallCluster has room for four members.
func smallCluster(t *testing.T, retryAfter string, secure *devcluster.Policies) *cluster {
	t.Parallel()
	return privateCluster(t, devcluster.Options{Secure: secure, Client: devcluster.ClientOptions{
		Config: "client { memory_total_mb = 1000 }",
		Driver: fmt.Sprintf("gang {\nyield_after = \"1s\"\nretry_after = %q\n}", retryAfter),
	}})
}

// deadlock leaves two jobs that need three members with two each. The younger has two
// groups, and youngerGroup is HCL for its first.
func (c *cluster) deadlock(youngerGroup string) (older, younger *job) {
	member := spec{
		Count: 2, Config: "np = 3", Task: "resources { memory = 250 }",
		Script: rankWorker,
	}
	older = c.run(member)
	member.Count, member.Group = 1, youngerGroup
	younger = c.prepare(member)
	younger.copyGroup("second")
	younger.register()
	for _, j := range []*job{older, younger} {
		j.waitRun("a run that is short", func(record *run.Run) bool { return record.Short })
	}
	older.scale(3)
	younger.scale(2)
	return older, younger
}

func (j *job) copyGroup(name string) {
	group := *j.Spec.TaskGroups[0]
	group.Name, group.Scaling = &name, nil
	j.Spec.TaskGroups = append(j.Spec.TaskGroups, &group)
}

func (j *job) yieldRecord() (queue.Record, error) {
	records, err := queue.Records(j.t.Context(), j.c.Consul, store.DefaultPrefix)
	return records[store.JobID{Namespace: j.namespace(), Job: j.ID}], err
}

// waitYield waits for a state of the job's record, "" being none, and for the sum of its counts.
func (j *job) waitYield(state queue.State, attempt, count int) (record queue.Record) {
	j.t.Helper()
	eventually(j.t, fmt.Sprintf("state %q in attempt %d with a count of %d", state, attempt, count), func() error {
		var errRecord error
		record, errRecord = j.yieldRecord()
		info, _, err := j.c.Nomad.Jobs().Info(j.ID, j.query())
		if err != nil {
			return err
		}
		sum := 0
		for _, group := range info.TaskGroups {
			sum += *group.Count
		}
		if record.State != state || record.Attempt < attempt || sum != count {
			err = fmt.Errorf("the count is %d and the record is %+v", sum, record)
		}
		return errors.Join(errRecord, err)
	})
	return record
}

// trainToTheEnd lets a job finish once its three workers have started.
func (j *job) trainToTheEnd() {
	j.t.Helper()
	j.waitLines("ranks", 3)
	j.finish()
	j.waitRun("success", func(record *run.Run) bool { return record.Phase == run.Succeeded })
	j.waitComplete(3)
}

func TestYieldOfTheYoungerLetsBothFinish(t *testing.T) {
	c := smallCluster(t, "30m", &devcluster.Policies{
		Consul: documentedPolicy(t, "Consul policy"), Nomad: documentedPolicy(t, "Nomad policy, for jobs that may yield"),
	})
	older, younger := c.deadlock("")
	younger.waitYield(queue.Yielded, 1, 0)
	older.waitGeneration(0, 3)
	must(t, containsAll(c.cli("nomad", "job", "scaling-events", "-verbose", younger.ID), fmt.Sprintf("yielded to job %q", older.ID)))

	// Neither Nomad's garbage collector nor the death of the driver that scaled it loses the job.
	younger.waitEnded(2)
	c.cli("nomad", "system", "gc")
	eventually(t, "a garbage collection", func() error {
		if left := younger.allocs(); len(left) > 0 {
			return fmt.Errorf("%d allocations are left", len(left))
		}
		return nil
	})
	must(t, syscall.Kill(c.Clients[0].PluginPid(), syscall.SIGKILL))

	// Nor does a command that takes only ended jobs, although Nomad calls this one dead.
	c.elastic("run", "--detach", "--name", younger.ID, "--gpus-per-node", "0", "--no-python", "true").
		refuses("has only yielded")
	c.elastic("clean", younger.ID).refuses("has only yielded")

	older.trainToTheEnd()
	younger.trainToTheEnd()
	younger.waitYield("", 0, 3)
	versions, _, _, err := c.Nomad.Jobs().Versions(younger.ID, false, younger.query())
	must(t, err)
	if slices.ContainsFunc(versions, func(v *nomad.Job) bool { return v.VersionTag != nil }) {
		t.Error("the job is still tagged")
	}
}

func TestYieldRepeatsAndRespectsAStop(t *testing.T) {
	c := smallCluster(t, "3s", nil)
	older, younger := c.deadlock("")
	first := older.waitGeneration(0, 3)
	// It came back beside the older job, got the one free place, and let go of it.
	younger.waitYield(queue.Yielded, 2, 0)

	younger.stop(false)
	eventually(t, "the record to go", func() error {
		if record, err := younger.yieldRecord(); err != nil || record.State != "" {
			return errors.Join(err, fmt.Errorf("it is %+v", record))
		}
		return nil
	})
	if last := older.waitGeneration(0, 3); last.Number != first.Number {
		t.Errorf("the older job was disturbed: %s", last.Reason)
	}
	older.trainToTheEnd()
	must(t, containsAll(c.cli("nomad", "job", "status", "-short", younger.ID), "dead (stopped)"))
}

func TestYieldOfTheOlderIfTheYoungerCannot(t *testing.T) {
	c := smallCluster(t, "30m", nil)
	older, younger := c.deadlock("scaling {\nmin = 1\nmax = 3\n}")
	younger.waitYield(queue.Refused, 1, 3)
	younger.waitEvent("cannot yield", "scaling policy minimum")
	older.waitYield(queue.Yielded, 1, 0)
	younger.trainToTheEnd()
	older.trainToTheEnd()
}

func TestYieldNamesTheMissingCapability(t *testing.T) {
	c := smallCluster(t, "30m", documentedPolicies(t))
	_, younger := c.deadlock("")
	younger.waitEvent("cannot yield", `capabilities = ["scale-job"]`)
	younger.waitYield(queue.Refused, 1, 3)
}

// The record is what a driver leaves if it dies after scaling the first of two groups. A user has scaled the second since.
func TestYieldThatWasInterruptedIsRepaired(t *testing.T) {
	c := smallCluster(t, "30m", nil)
	j := c.prepare(spec{Count: 2, Config: "np = 3", Task: "resources { memory = 250 }", Script: rankWorker})
	j.copyGroup("second")
	j.Spec.TaskGroups[0].Count = new(0)
	info, _, err := c.Nomad.Jobs().Info(j.register().ID, j.query())
	must(t, err)
	record, err := json.Marshal(queue.Record{
		Format: 1, State: queue.Yielded, Attempt: 1, Until: time.Now().Add(time.Hour),
		Registration: queue.Registration{JobID: store.JobID{Namespace: j.namespace(), Job: j.ID}, CreateIndex: *info.CreateIndex},
		Groups:       []queue.Group{{Name: "workers", Count: 1}, {Name: "second", Count: 4}},
	})
	must(t, err)
	_, err = c.Consul.KV().Put(&consul.KVPair{Key: "elastic/.yield/default/" + j.ID, Value: record}, nil)
	must(t, err)
	eventually(t, "both tasks to start", func() error {
		if events := j.events(); strings.Count(events, "Task started by client") < 2 {
			return errors.New(events)
		}
		return nil
	})
	must(t, syscall.Kill(c.Clients[0].PluginPid(), syscall.SIGKILL))

	j.waitYield(queue.Returned, 1, 3)
	j.trainToTheEnd()
}
