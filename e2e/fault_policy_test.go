package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/core/run"
)

// badHardware makes the first allocation to hold rank 1 crash for as long as it gets a seat.
const badHardware = `
if [ "$ELASTIC_RANK" = 1 ] && [ ! -e "$SHARED/bad" ]; then echo "$NOMAD_ALLOC_ID" > "$SHARED/bad"; fi
if grep -qs "$NOMAD_ALLOC_ID" "$SHARED/bad"; then echo "uncorrectable ECC error" >&2; exit 7; fi
` + untilDone

func (j *job) waitRunningWithout(allocID string, members int) *run.Run {
	j.t.Helper()
	return j.waitRun("a generation without the bad member", func(record *run.Run) bool {
		return record.Phase == run.Running && len(record.Generation.Seats) == members &&
			!slices.ContainsFunc(record.Generation.Seats, func(s run.Seat) bool { return s.Alloc == allocID })
	})
}

func TestRepeatOffenderIsSetAsideForASpare(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Count: 3, Config: "np = 2\nban_after = 2\nban_for = \"4s\"\nmax_restarts = 5",
		Script: `until [ -e "$SHARED/go" ]; do sleep 0.1; done` + badHardware})
	j.waitEvent("a spare beside 2 members")
	j.touch("go")
	record := j.waitRunningWithout(j.waitLines("bad", 1)[0], 2)
	if record.Restarts != 2 || !strings.Contains(record.Generation.Reason, "set aside") {
		t.Errorf("the run is %s", describeRun(record))
	}
	j.waitRun("the ban to expire", func(record *run.Run) bool { return len(record.Bans) == 0 })
	j.finish()
	j.waitComplete(3)
}

func TestRepeatOffenderFailsSoThatNomadMovesIt(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Count: 2, Config: "ban_after = 2\nmax_restarts = 5", Script: badHardware,
		Group: "reschedule {\nattempts = 1\ninterval = \"1h\"\ndelay = \"5s\"\ndelay_function = \"constant\"\nunlimited = false\n}"})
	bad := j.waitLines("bad", 1)[0]
	if run := j.waitRunningWithout(bad, 2); run.Restarts != 2 {
		t.Errorf("the run is %s", describeRun(run))
	}
	must(t, containsAll(j.events(bad), "This task fails so that Nomad replaces it", "2 times in a row", "uncorrectable ECC error"))
}

func TestFatalExitCodeEndsTheRun(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Count: 2, Config: "fatal_exit_codes = [42]",
		Script: `if [ "$ELASTIC_RANK" = 1 ]; then echo started >> "$SHARED/starts"; exit 42; fi; ` + untilDone})
	for _, alloc := range j.waitFailed(2) {
		must(t, containsAll(j.events(alloc.ID), "rank 1", "exited 42", "fatal_exit_codes", "Exit Code: 42"))
	}
	if starts := j.lines("starts"); len(starts) != 1 {
		t.Errorf("the worker was started %d times", len(starts))
	}
}

func TestBudgetRefillsAfterHealthyStretch(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Config: "max_restarts = 1\nrestart_refill = \"1s\"", Script: untilDone})
	g := j.waitGeneration(0, 1)
	for range 2 {
		must(t, syscall.Kill(j.workerPids(g.Seats...)[0], syscall.SIGKILL))
		if g = j.waitGeneration(g.Number, 1); g.Restarts != 1 {
			t.Fatalf("generation %d formed with %d restarts used", g.Number, g.Restarts)
		}
		j.waitRun("the refill", func(record *run.Run) bool { return record.Restarts == 0 })
	}
	j.finish()
	j.waitComplete(1)
}

// The storage is away for four seconds from the first start, and each start fails at once until it is back.
func TestDefaultBudgetOutlastsAShortOutage(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Script: `
[ -e "$SHARED/back" ] || echo $(($(date +%s%3N) + 4000)) > "$SHARED/back"
if [ "$(date +%s%3N)" -lt "$(cat "$SHARED/back")" ]; then echo "OSError: Stale file handle" >&2; exit 1; fi`})
	j.waitComplete(1)
}

func TestSecondQuickFailureWaitsAndSaysSo(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Script: `if [ "$ELASTIC_GENERATION" -le 2 ]; then exit 5; fi; ` + untilDone})
	g := j.waitGeneration(2, 1)
	must(t, containsAll(g.Reason, "exited 5", "after a back-off of 3s, as 2 failures came in quick succession"))
	record, err := j.record()
	must(t, err)
	if lone := record.History[1].Reason; strings.Contains(lone, "back-off") {
		t.Errorf("the first failure waited: %s", lone)
	}
	j.finish()
	alloc := j.waitComplete(1)[0].ID

	// The command is that of docs/troubleshooting.md. The log outlasts the task.
	must(t, containsAll(j.c.cli("nomad", "alloc", "fs", alloc, "alloc/logs/train/agent.log"),
		"The agent starts", "exited 5 in generation 1", "back-off of 3s", `msg="The task ends" code=0`))
}

func TestJoinTimeoutNamesWhatWasMissing(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Count: 1, Config: "np = 2\njoin_timeout = \"1s\"", Script: untilDone})
	j.waitFailed(1)
	j.waitEvent("join_timeout = 1s", "1 of 2 members")
}

func TestLimitsAreRefusedAtOnce(t *testing.T) {
	t.Parallel()
	for config, want := range map[string]string{
		`np = "1:8193"`: `np = "1:8193": the limit is 8192 members`,
		`nproc = 257`:   "nproc = 257: the limit is 256",
	} {
		j := sharedCluster(t).run(spec{Config: config, Group: "restart {\nattempts = 3\nmode = \"fail\"\n}"})
		j.waitFailed(1)
		j.waitEvent(want, "unrecoverable")
	}
}
