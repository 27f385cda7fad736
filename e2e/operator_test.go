package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/dev/devcluster"
)

// exec is nomad alloc exec in the job's first allocation, without a terminal.
func (j *job) exec(stdin string, argv ...string) (output string, code int) {
	j.t.Helper()
	cmd := j.c.command("nomad", append([]string{"alloc", "exec", "-t=false", j.runningAlloc().ID}, argv...)...)
	cmd.Stdin = strings.NewReader(stdin)
	text, err := cmd.CombinedOutput()
	if !errors.As(err, new(*exec.ExitError)) {
		must(j.t, err)
	}
	return string(text), cmd.ProcessState.ExitCode()
}

// runningAlloc waits until the job's first allocation runs.
func (j *job) runningAlloc() *nomad.Allocation {
	j.t.Helper()
	eventually(j.t, "an allocation to run", func() error {
		if allocs := j.allocs(); len(allocs) == 0 || allocs[0].ClientStatus != nomad.AllocClientStatusRunning {
			return errors.New("none does")
		}
		return nil
	})
	alloc, _, err := j.c.Nomad.Allocations().Info(j.allocs()[0].ID, j.query())
	must(j.t, err)
	return alloc
}

// collectStats is needed for Nomad to ask any driver for a task's usage.
const collectStats = "telemetry { publish_allocation_metrics = true }\n"

func TestOperatorCommands(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Client: devcluster.ClientOptions{Config: collectStats}})
	admitServiceBlocks(t, c)
	for name, test := range map[string]func(*testing.T, *cluster){
		"exec": testAllocExec, "stats": testAllocStats, "signal": testAllocSignal, "restart": testAllocRestart,
		"script checks": testScriptChecks,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c.in(t))
		})
	}
}

func testAllocExec(t *testing.T, c *cluster) {
	const whereAmI = `echo "$(id -u) $GREETING $PWD $(cat /proc/self/cgroup | cksum) $(readlink /proc/self/ns/mnt) [${CUDA_VISIBLE_DEVICES-all}]"`
	j := c.run(spec{
		Env:    map[string]string{"GREETING": "hello"},
		Script: whereAmI + ` >>"$SHARED/workers"; until [ -e "$SHARED/crash-$ELASTIC_GENERATION" ]; do sleep 0.1; done; exit 1`,
	})
	worker := j.waitLines("workers", 1)[0]
	if output, code := j.exec("input\n", "sh", "-c", whereAmI+"; cat; [ -t 0 ] || exit 7"); output != worker+"\ninput\n" || code != 7 {
		t.Errorf("exec printed %q and exited %d; the worker printed %q", output, code, worker)
	}
	if output, code := j.exec("", "no-such-program"); code != 127 || !strings.Contains(output, `command "no-such-program": not found`) {
		t.Errorf("a missing program printed %q and exited %d", output, code)
	}

	// This session has a terminal, and goes on while the workers are replaced.
	stdin, keyboard := io.Pipe()
	defer keyboard.Close()
	go func() { _, _ = io.WriteString(keyboard, "typed\n") }()
	sizes := make(chan nomad.TerminalSize, 1)
	sizes <- nomad.TerminalSize{Height: 31, Width: 97}
	var screen bytes.Buffer
	code, err := c.Nomad.Allocations().Exec(t.Context(), j.runningAlloc(), "train", true, []string{"sh", "-c", `
		touch "$SHARED/crash-1"; until [ "$(wc -l <"$SHARED/workers")" = 2 ]; do sleep 0.1; done
		read line; echo "read $line on $(tty) of $(stty size </dev/tty)"; exit 3`}, stdin, &screen, &screen, sizes, j.query())
	must(t, err)
	must(t, containsAll(screen.String(), "read typed on /dev/pts/", " of 31 97\r\n"))
	if code != 3 {
		t.Errorf("the session exited %d, want 3", code)
	}
}

func testAllocStats(t *testing.T, c *cluster) {
	j := c.run(spec{Interpreter: plainPython(t), Config: "nproc = 2", Script: `
import time
held = b"x" * (50 << 20)
while True:
    sum(range(500_000))
    time.sleep(0.05)`})
	alloc := j.runningAlloc()
	eventually(t, "the usage of both workers", func() error {
		stats, err := c.Nomad.Allocations().Stats(alloc, j.query())
		if err != nil || stats.Tasks["train"] == nil {
			return fmt.Errorf("no stats: %v", err)
		}
		task := stats.Tasks["train"]
		memory, cpu := task.ResourceUsage.MemoryStats, task.ResourceUsage.CpuStats
		if memory.RSS < 100<<20 || memory.RSS > 150<<20 || cpu.Percent < 1 || cpu.Percent > 200 || cpu.TotalTicks == 0 || len(task.Pids) != 2 {
			return fmt.Errorf("%d processes, %+v, %+v", len(task.Pids), memory, cpu)
		}
		return nil
	})
}

func testAllocSignal(t *testing.T, c *cluster) {
	// The wake-up descriptor gets a byte for every delivery, where a handler could merge two.
	j := c.run(spec{Interpreter: plainPython(t), Config: "nproc = 2", Script: `
import os, signal
role = "worker" if os.fork() else "child"
def note(file, what):
    print(role, os.environ["ELASTIC_RANK"], what, file=open(os.environ["SHARED"] + file, "a"), flush=True)
deliveries, wakeup = os.pipe2(0)
os.set_blocking(wakeup, False)
signal.set_wakeup_fd(wakeup)
for number in signal.SIGUSR1, signal.SIGUSR2:
    signal.signal(number, lambda *_: None)
note("/ready", "")
while True:
    note("/signals", signal.Signals(os.read(deliveries, 1)[0]).name)`})
	j.waitLines("ready", 4)
	c.cli("nomad", "alloc", "signal", "-s", "SIGUSR1", j.runningAlloc().ID)
	j.waitLines("signals", 2)
	c.cli("nomad", "alloc", "signal", "-s", "SIGUSR2", j.runningAlloc().ID)
	got := j.waitLines("signals", 4)
	slices.Sort(got)
	if want := []string{"worker 0 SIGUSR1", "worker 0 SIGUSR2", "worker 1 SIGUSR1", "worker 1 SIGUSR2"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func testAllocRestart(t *testing.T, c *cluster) {
	j := c.run(spec{Count: 2, Config: "max_restarts = 0", Script: untilDone})
	first := j.waitGeneration(0, 2)
	before := j.workerPids(first.Seats...)
	c.cli("nomad", "alloc", "restart", first.Seats[0].Alloc)
	second := j.waitGeneration(first.Number, 2)
	j.waitGone(before...)
	j.workerPids(second.Seats...)
	j.finish()
	j.waitComplete(2)
}

// admitServiceBlocks has Nomad place jobs with a service block, which it does only beside Consul 1.8 or later.
// Script checks need nothing that new, so an older Consul is reached through a proxy that changes its version alone.
func admitServiceBlocks(t *testing.T, c *cluster) {
	target, err := url.Parse(c.ConsulAddr)
	must(t, err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Accept-Encoding")
		},
		ModifyResponse: func(reply *http.Response) error {
			if reply.Request.URL.Path != "/v1/agent/self" {
				return nil
			}
			original := reply.Body
			body, err := io.ReadAll(original)
			reply.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(`"Version":"1.7.`), []byte(`"Version":"1.8.`))))
			return errors.Join(err, original.Close())
		},
		ErrorLog: log.New(io.Discard, "", 0),
	})
	t.Cleanup(proxy.Close)
	c.Clients[0].Options.Config += fmt.Sprintf("consul { address = %q }", proxy.Listener.Addr())
	must(t, c.Clients[0].Restart(t.Context()))
}

func testScriptChecks(t *testing.T, c *cluster) {
	check := func(name, timeout, script string) string {
		return fmt.Sprintf("check {\nname = %q\ntype = \"script\"\ninterval = \"1s\"\ntimeout = %q\ncommand = \"sh\"\nargs = [\"-c\", %s]\n}\n",
			name, timeout, hclString(script))
	}
	j := c.run(spec{
		Script: untilDone, Env: map[string]string{"GREETING": "hello"},
		Task: "service {\nname = \"checked\"\n" +
			check("mood", "1m", `echo "$GREETING"; [ ! -e "$SHARED/unwell" ] || exit 2`) +
			check("slow", "1s", `[ -e "$SHARED/lock" ] || exec flock "$SHARED/lock" sleep 600`) + "}",
	})
	waitCheck := func(status string) {
		eventually(t, "the check to be "+status, func() error {
			checks, _, err := c.Consul.Health().Checks("checked", nil)
			var seen string
			for _, check := range checks {
				seen += fmt.Sprintf("%s is %s: %s\n", check.Name, check.Status, check.Output)
			}
			return errors.Join(err, containsAll(seen, "mood is "+status+": hello", "slow is passing"))
		})
	}
	waitCheck(consul.HealthPassing)
	eventually(t, "the check that timed out to be killed", func() error { return lockIsFree(j) })
	j.touch("unwell")
	waitCheck(consul.HealthCritical)
}
