package e2e

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/cli/report"
)

// failsOnceWithEscapes makes rank 3 fail on request, with output that would set a terminal's title.
const failsOnceWithEscapes = `echo "hello from $ELASTIC_RANK in $ELASTIC_GENERATION"
until [ -e "$SHARED/done" ]; do
  if [ "$ELASTIC_RANK/$ELASTIC_GENERATION" = 3/1 ] && [ -e "$SHARED/fail" ]; then
    printf 'bad batch \033]0;title\007\302\2332J\n' >&2; exit 7
  fi
  sleep 0.2
done`

func TestStatusAndLogsOfARunWithAFailure(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	j := c.run(spec{Count: 3, Config: "np = 2\nnproc = 2", Script: failsOnceWithEscapes})
	first := j.waitGeneration(0, 2)
	watch, lines := c.elastic("status", "--watch", j.ID).onTerminal(), c.elastic("status", "--watch", "--json", j.ID).start()
	all, follow := c.elastic("status", "--watch").start(), c.elastic("logs", "--follow", j.ID).start()
	watch.shows("\x1b[32mtraining", "1 spare")
	follow.shows("[rank 0] hello from 0 in 1", "[rank 1] hello", "[rank 2] hello", "[rank 3] hello")
	all.shows(j.ID)
	c.elastic("logs", "--cause", j.ID).refuses("no worker", "generation 1 is training")
	c.elastic("__complete", "logs", j.ID[:12]).prints(j.ID + "\n")
	c.elastic("completion", "bash").prints("__start_elastic")

	j.touch("fail")
	j.waitGeneration(1, 2)
	status := j.waitReport(report.Training)
	if len(status.Members) != 3 || !slices.Equal(status.Members[1].Ranks, []int{2, 3}) || status.Members[2].State != report.MemberSpare ||
		status.Generation != 2 || status.WorldSize != 4 || status.Restarts != 1 || status.MaxRestarts != 3 ||
		status.Roles[0] != (report.Role{Name: "trainer", NP: "2", Step: 1, Count: 3, Members: 2, Spares: 1}) {
		t.Errorf("status: %+v", status)
	}
	if f := status.LastFailure; f == nil || f.Rank != 3 || f.ExitCode != 7 || f.Alloc != first.Seats[1].Alloc || f.Peers != 3 {
		t.Errorf("last failure: %+v", f)
	}
	if h := status.History; len(h) != 2 || h[1].Cause != "failure" || h[1].DowntimeSeconds <= 0 || status.TrainingSeconds >= status.ElapsedSeconds {
		t.Errorf("history: %+v, %v of %v seconds training", h, status.TrainingSeconds, status.ElapsedSeconds)
	}
	text := c.elastic("status", j.ID).prints("2: 2 members, 4 workers", "1 of 3 used", "2-3", first.Seats[1].Alloc[:8], "exited 7 in generation 1", "bad batch")
	watch.shows("exited 7 in generation 1")
	lines.shows(`"exit_code":7`)
	follow.shows("--- generation 2 ---", "hello from 0 in 2", "hello from 1 in 2", "hello from 2 in 2", "hello from 3 in 2")

	onTerminal := c.elastic("logs", j.ID).onTerminal()
	onTerminal.shows("bad batch")
	for what, shown := range map[string]string{"status": text, "--watch": watch.stdout.String(), "--json": lines.stdout.String(), "logs": onTerminal.stdout.String()} {
		if strings.ContainsAny(shown, "\a\u009b") || strings.Contains(shown, "\x1b]") {
			t.Errorf("the job's output drives the terminal through %s: %q", what, shown)
		}
	}
	if strings.Contains(text, "\x1b") {
		t.Errorf("a pipe gets colour: %q", text)
	}

	for args, want := range map[string]string{
		"--rank 1":                  "--- generation 1 ---\n[rank 1] hello from 1 in 1\n--- generation 2 ---\n[rank 1] hello from 1 in 2\n",
		"--generation 2 --rank 0,3": "[rank 0] hello from 0 in 2\n[rank 3] hello from 3 in 2\n",
		"--rank 3 -g 1 --tail 1":    "[rank 3] bad batch \x1b]0;title\a\u009b2J\n",
		"--rank 9":                  "",
	} {
		// A shell may tell of the signal that stopped its sleep.
		got := c.elastic(append([]string{"logs", j.ID}, strings.Fields(args)...)...).prints()
		if got = strings.ReplaceAll(got, "[rank 1] Terminated\n", ""); got != want {
			t.Errorf("logs %s: got %q, want %q", args, got, want)
		}
	}
	if cause := c.elastic("logs", "--cause", j.ID).prints("[rank 3] hello from 3 in 1", "exited 7"); strings.Contains(cause, "[rank 2]") || strings.Contains(cause, "3 in 2") {
		t.Errorf("--cause shows more than the culprit:\n%s", cause)
	}
	c.elastic("logs", "--generation", "3", j.ID).refuses("the latest is 2")

	j.finish()
	if output := follow.prints(); strings.Count(output, "hello from") != 8 {
		t.Errorf("--follow should show each line once:\n%s", output)
	}
	j.waitReport(report.Succeeded, "exited 0")
	lines.shows(`"state":"succeeded"`)
	firstLine, _, _ := strings.Cut(lines.stdout.String(), "\n")
	must(t, json.Unmarshal([]byte(firstLine), &status))
	c.elastic("scale", j.ID, "2").refuses("would run the job again")
}

func TestStatusSaysWhatAJobWaitsFor(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	t.Run("no member has started", func(t *testing.T) {
		t.Parallel()
		j := c.in(t).run(spec{Count: 2, Task: "resources {\ndevice \"nvidia/gpu\" {}\n}", Script: untilDone})
		j.waitReport(report.Waiting, "0 of 2 members; 2 allocations are blocked", "nvidia/gpu")
		j.c.elastic("status").prints(j.ID)
		j.c.elastic("scale", j.ID, "1:2").refuses("no member of role")
	})
	t.Run("one is blocked, then the job is stopped", func(t *testing.T) {
		t.Parallel()
		j := c.in(t).run(spec{Count: 3, Group: `constraint { distinct_hosts = true }`, Script: untilDone})
		j.waitReport(report.Waiting, "2 of 3 members; 1 allocation is blocked")
		j.c.elastic("scale", j.ID, "2:3").prints("generation 1 is training with 2 members", "1 allocation is blocked")
		j.stop(false)
		before := j.waitReport(report.Stopped, "the job was stopped")
		j.waitEnded(2)
		if before, after := j.status(), j.status(); after.TrainingSeconds != before.TrainingSeconds || after.ElapsedSeconds != before.ElapsedSeconds {
			t.Errorf("a stopped job's times go on: %+v, then %+v", before, after)
		}
		if before.Members[0].State != report.MemberGone {
			t.Errorf("members: %+v", before.Members)
		}
		j.c.elastic("scale", j.ID, "2").refuses("the job is stopped")

		j.putKey("run", "{torn")
		j.putKey("members/odd", "[]")
		j.c.elastic("status", j.ID).prints("damaged", "the run record in Consul cannot be read", "members/odd")
		j.c.elastic("clean", j.ID).prints("Deleted")
	})
	t.Run("it is static, and so has no record", func(t *testing.T) {
		t.Parallel()
		j := c.in(t).run(spec{Framework: "paddle", Script: "echo hello; " + untilDone,
			Config: "address = \"127.0.0.77\"\npaddle {\nips = [\"127.0.0.77\"]\nstart_port = " + strconv.Itoa(c.Clients[0].SparePort) + "\n}"})
		j.waitReport(report.Training, "paddle.ips")
		j.c.elastic("logs", "-f", j.ID).start().shows("[rank 0] hello")
	})
	t.Run("its config is wrong", func(t *testing.T) {
		t.Parallel()
		j := c.in(t).run(spec{Config: `np = "4:2"`, Script: untilDone})
		j.waitReport(report.Failed, `np = "4:2": MIN is greater than MAX`)
		j.c.elastic("status").prints(j.ID)
	})
}

func TestLogsFollowAcrossRotation(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	const lines = 30000
	j := c.run(spec{Config: "log_max_size_mb = 1\nlog_max_files = 9", Script: `
echo begun; until [ -e "$SHARED/go" ]; do sleep 0.1; done
for part in 0 1 2; do seq -f '%0100.0f' ${part}0000 ${part}9999; sleep 0.3; done`})
	follow := c.elastic("logs", "-f", "-g", "1", j.ID).start()
	follow.shows("begun")
	j.touch("go")
	followed := follow.prints()
	got := strings.Split(strings.TrimSpace(followed), "\n")[1:]
	if len(got) != lines || !slices.IsSorted(got) || len(slices.Compact(got)) != lines {
		t.Fatalf("got %d lines, want %d different ones in order", len(got), lines)
	}
	if j.logFiles("train/workerlog.0.2", nil) == "" {
		t.Error("the log did not rotate")
	}
	if c.elastic("logs", "-g", "1", j.ID).prints() != followed {
		t.Error("reading the log afterwards gives other lines than following it did")
	}
}
