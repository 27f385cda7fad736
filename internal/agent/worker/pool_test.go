package worker

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
)

const idle = "while :; do sleep 0.05; done"

func TestGenerationsRunOneAfterAnother(t *testing.T) {
	r := newRig(t, 2, shell(`echo "out $RANK"; printf "err $RANK" >&2; test -s "$ELASTIC_WORLD_FILE"`), nil)
	leads := map[int]bool{}
	for _, firstRank := range []int{0, 4} {
		leads[r.State().Ports.Lead] = true
		r.start(firstRank)
		if state := r.awaitEnd(); !state.Succeeded || state.Failure != nil {
			t.Fatalf("state = %+v", state)
		}
	}
	if len(leads) != 2 {
		t.Errorf("lead ports = %v", leads)
	}
	r.Close()
	must(t, containsAll(r.read("stdout"), "[rank 0] out 0\n", "[rank 1] out 1\n", "[rank 5] out 5\n"))
	must(t, containsAll(r.read("stderr"), "[rank 4] err 4\n"))
	want := "--- elastic/1: generation 1, rank 1 ---\nout 1\nerr 1\n--- elastic/1: generation 2, rank 5 ---\nout 5\nerr 5\n"
	if log := r.read("logs/workerlog.1"); log != want {
		t.Errorf("workerlog.1 =\n%s", log)
	}
}

func TestFailureLeavesSiblingsToTheStopOrder(t *testing.T) {
	r := newRig(t, 2, shell(`if [ $LOCAL_RANK = 1 ]; then echo "no such shard"; exit 7; fi; trap "echo alive" USR1; echo up; `+idle), nil)
	r.start(2)
	f := r.awaitFailure()
	if f.Rank != 3 || f.LocalRank != 1 || f.Generation != 1 || f.ExitCode != 7 || f.Summary != "no such shard" || f.Log != "workerlog.1" || f.Symptom {
		t.Errorf("failure = %#v", f)
	}
	r.awaitText("stdout", "up")
	r.Signal(syscall.SIGUSR1)
	r.awaitText("stdout", "[rank 2] alive")
	if state := r.stopped(run.Stop{Grace: patience, Failed: true}); state.Failure.Rank != 3 || state.Succeeded {
		t.Errorf("state = %+v", state)
	}
}

func TestMissingCommandIsNotStarted(t *testing.T) {
	r := newRig(t, 3, jobspec.Config{Command: "no-such-program"}, nil)
	r.start(0)
	if f := r.awaitEnd().Failure; f == nil || !f.NotStarted || f.Rank != 0 || !strings.Contains(f.Summary, "no-such-program") {
		t.Errorf("failure = %#v", f)
	}
}

func TestLaterOrderOnlyShortensTheGrace(t *testing.T) {
	r := newRig(t, 1, shell(`trap "echo told" TERM; setsid sleep 600 & echo $! > escaped; echo up; `+idle), nil)
	r.start(0)
	r.awaitText("stdout", "up")
	r.Stop(run.Stop{Grace: time.Hour})
	r.awaitText("stdout", "told")
	r.Stop(run.Stop{Grace: 100 * time.Millisecond})
	if state := r.stopped(run.Stop{Grace: time.Hour, Failed: true}); state.Failure != nil {
		t.Errorf("failure = %#v", state.Failure)
	}
	escaped, err := strconv.Atoi(strings.TrimSpace(r.read("escaped")))
	must(t, err)
	if err := syscall.Kill(escaped, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("the detached child is still there: %v", err)
	}
	if told := strings.Count(r.read("stdout"), "told"); told != 1 {
		t.Errorf("the worker was signalled %d times", told)
	}
}

func TestStopRightAfterStart(t *testing.T) {
	r := newRig(t, 4, shell("exec sleep 600"), nil)
	for i := range 30 {
		r.start(0)
		time.Sleep(time.Duration(i) * 100 * time.Microsecond)
		if state := r.stopped(run.Stop{Grace: patience}); state.Failure != nil || state.Succeeded || state.Broken != "" {
			t.Fatalf("state = %+v, failure = %#v", state, state.Failure)
		}
	}
}

func TestWorkerCanBindItsPorts(t *testing.T) {
	r := newRig(t, 1, python(t), files{"train.py": `
import os, socket
socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"])))
`})
	r.start(0)
	if state := r.awaitEnd(); !state.Succeeded {
		t.Errorf("failure = %#v", state.Failure)
	}
}

func TestAwaitPeers(t *testing.T) {
	job := shell("")
	job.StartTimeout = 200 * time.Millisecond
	r := newRig(t, 1, job, nil)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	open, shut := listener.Addr().String(), fmt.Sprintf("127.0.0.1:%d", r.State().Ports.Lead)
	await := func(launch framework.Launch) error {
		return (&worker{group: newWorkerGroup(r.Pool, run.Generation{}, 0), launch: launch}).awaitPeers()
	}
	must(t, await(framework.Launch{WaitFor: []string{open, shut}}))
	r.awaitEvent("starts although nothing listens on " + shut)
	early := func(server string) bool {
		return (&worker{group: newWorkerGroup(r.Pool, run.Generation{}, 0), aheadOf: server}).startedTooEarly()
	}
	if early(open) || !early(shut) {
		t.Error("want a new start only for a worker whose server is still not listening")
	}
	if err := await(framework.Launch{WaitFor: []string{open, shut}}); err == nil || !strings.Contains(err.Error(), shut) {
		t.Errorf("error = %v", err)
	}
	r.config.Task.Config.StartTimeout = patience
	must(t, await(framework.Launch{WaitFor: []string{open, shut}, WaitInstead: open}))
}

func TestPlantedFilesAreHarmless(t *testing.T) {
	for name, plant := range map[string]string{"FIFO": "mkfifo", "link": "ln -s $PWD/precious"} {
		t.Run(name, func(t *testing.T) {
			const precious = `{"message": "a secret"}`
			r := newRig(t, 1, shell(`until [ -s logs/workerlog.0 ]; do sleep 0.01; done
				for f in logs/workerlog.0 "$TORCHELASTIC_ERROR_FILE" "$ELASTIC_HEARTBEAT_FILE"; do rm -f "$f"; `+plant+` "$f"; done
				echo planted; exit 1`), files{"precious": precious})
			r.start(0)
			if f := r.awaitEnd().Failure; f.Summary != "planted" {
				t.Errorf("failure = %#v", f)
			}
			r.Close()
			if info, err := os.Lstat(r.path("logs/workerlog.0")); err != nil || !info.Mode().IsRegular() {
				t.Fatalf("the log is %v, %v", info, err)
			}
			must(t, containsAll(r.read("logs/workerlog.0"), "rank 0, continued ---\nplanted\n"))
			if r.read("precious") != precious {
				t.Errorf("the link was followed: %s", r.read("precious"))
			}
		})
	}
}

func TestBlockedReaderHoldsUpNothing(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	defer func() { _, _ = reader.Close(), writer.Close() }()
	r := newRig(t, 1, shell(`seq 2000000; echo counted >&2; exec yes`), nil, func(c *Config) { c.Stdout = writer })
	r.start(0)
	r.awaitText("stderr", "counted")
	r.awaitEvent("lines of output for the task's stdout")
	if state := r.stopped(run.Stop{Grace: patience}); state.Failure != nil {
		t.Errorf("failure = %#v", state.Failure)
	}
}
