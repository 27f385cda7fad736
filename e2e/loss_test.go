package e2e

import (
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/core/run"
)

// exitsZeroOnSignal is a worker that takes SIGTERM for a request to save, and then exits 0.
const exitsZeroOnSignal = `trap 'echo "$ELASTIC_RANK" >> "$SHARED/saved"; exit 0' TERM; echo up >> "$SHARED/up"; ` + untilDone

func TestSignalFromOutsideNomadLosesTheMember(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Count: 2, Config: "np = \"1:2\"\nmax_restarts = 0", Script: exitsZeroOnSignal})
	first := j.waitGeneration(0, 2)
	j.waitLines("up", 2)
	victim := first.Seats[1].Alloc
	must(t, syscall.Kill(j.agentPid(victim), syscall.SIGTERM))
	second := j.waitGeneration(first.Number, 1)
	must(t, containsAll(second.Reason, "lost node rank 1", "SIGTERM from outside Nomad"))
	j.waitLines("saved", 2)
	if record, err := j.record(); err != nil || record.Causes[run.CauseLost] != 1 {
		t.Errorf("the causes are %v, %v", record.Causes, err)
	}

	t.Log("at a shutdown the worker gets the signal too, and its exit 0 is no success")
	j.waitLines("up", 3)
	j.signalMember(second.Seats[0].Alloc, syscall.SIGTERM)
	for _, alloc := range j.waitFailed(2) {
		must(t, containsAll(j.lastEvent(alloc.ID, "Terminated"), "Exit Code: 1", "SIGTERM from outside Nomad"))
	}
	if record, err := j.record(); err != nil || record.Phase == run.Succeeded {
		t.Errorf("the run is %s, %v", record.Phase, err)
	}
}

func TestWorkersThatOutlastStopGraceAreReported(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	j := c.run(spec{Config: "nproc = 2\nstop_grace = \"300ms\"", Script: `trap '' TERM; echo up >> "$SHARED/up"; ` + untilDone})
	j.waitLines("up", 2)
	j.scale(2)
	j.waitGeneration(1, 2)
	j.waitEvent("Rank 0 and 1 more were killed when stop_grace = 300ms ran out", "Raise stop_grace")
	c.elastic("status", j.ID).prints("stop_grace = 300ms ran out for 2 workers")
}
