package e2e

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"nomad-driver-elastic/internal/cluster/janitor"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/dev/devcluster"
)

func TestJanitorCollectsOnlyWhatNomadIsDoneWith(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{})
	live, stopped := c.run(spec{ID: "live", Script: untilDone}), c.run(spec{ID: "stopped", Script: untilDone})
	finished, purged := c.run(spec{ID: "finished", Script: "true"}), c.run(spec{ID: "purged", Script: "true"})
	live.waitGeneration(0, 1)
	stopped.waitGeneration(0, 1)
	stopped.stop(false)
	stopped.waitEnded(1)
	finished.waitComplete(1)
	purged.waitComplete(1)
	purged.stop(true)

	sweeper := janitor.Janitor{Consul: c.Consul, Nomad: c.Nomad, Prefix: store.DefaultPrefix, Keep: janitor.DefaultKeep}
	start := time.Now()
	sweep := func(hours int, want ...string) {
		t.Helper()
		deleted, err := sweeper.Sweep(t.Context(), start.Add(time.Duration(hours)*time.Hour))
		must(t, err)
		var got []string
		for _, id := range deleted {
			got = append(got, id.Job)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("after %d hours it deleted %q, want %q", hours, got, want)
		}
	}
	sweep(4)
	sweep(23)
	sweep(25) // another sweep was too recent
	sweep(27, "purged")
	sweep(31, "stopped") // a day after it was first seen idle
	// Nomad still has the finished job, and may place an allocation that must find the record.
	sweep(1000)

	finished.stop(true)
	c.StopServer(syscall.SIGKILL)
	if deleted, err := sweeper.Sweep(t.Context(), start.Add(2000*time.Hour)); err == nil || len(deleted) > 0 {
		t.Errorf("without Nomad it deleted %v, with the error %v", deleted, err)
	}
	if ids, err := store.List(t.Context(), c.Consul, store.DefaultPrefix); err != nil || len(ids) != 2 || ids[0].Job != "finished" || ids[1].Job != "live" {
		t.Errorf("the jobs with keys are %v (%v)", ids, err)
	}
}

func TestDriverCollectsAfterKeepEnded(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Client: devcluster.ClientOptions{Driver: `keep_ended = "1s"`}})
	j := c.run(spec{Script: untilDone})
	j.waitGeneration(0, 1)
	j.stop(false)
	eventually(t, "the keys to go", func() error {
		if keys := j.keysUnder(); len(keys) > 0 {
			return fmt.Errorf("%q", keys)
		}
		return nil
	})
}
