package worker

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/host/users"
)

// Once a sandbox is open, its reaper would take the exit of the program that looks a user up.
var lookUpUser = sync.OnceValues(func() (sandbox.User, error) {
	return users.Policy{DefaultUser: "root", AllowRoot: true}.Resolve(users.Task{}, "")
})

const patience = time.Minute

// A rig is a pool with real processes in a directory of its own. A process has one sandbox at a
// time, so these tests do not run in parallel.
type rig struct {
	*Pool
	t          *testing.T
	dir        string
	generation uint64

	mu     sync.Mutex
	events []string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shell(script string) jobspec.Config {
	return jobspec.Config{Command: "/bin/sh", Args: []string{"-c", script}}
}

// python runs train.py, which the test gives as a file.
func python(t *testing.T, args ...string) jobspec.Config {
	path, err := exec.LookPath("python3")
	must(t, err)
	if len(args) == 0 {
		args = []string{"train.py"}
	}
	return jobspec.Config{Command: path, Args: args}
}

type files map[string]string

func (f files) write(t *testing.T, dir string) {
	for name, content := range f {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755))
	}
}

func newRig(t *testing.T, workers int, job jobspec.Config, given files, adjust ...func(*Config)) *rig {
	t.Helper()
	r := &rig{t: t, dir: t.TempDir()}
	given.write(t, r.dir)
	user, err := lookUpUser()
	must(t, err)
	box, err := sandbox.Open(sandbox.Spec{ID: r.dir, User: user, TaskDir: r.dir})
	must(t, err)
	t.Cleanup(func() { must(t, box.Close()) })

	job.Framework, job.Role, job.StopSignal = "torch", jobspec.DefaultRole, syscall.SIGTERM
	job.LogMaxFiles, job.LogMaxBytes = 2, 1<<20
	if job.StartTimeout == 0 {
		job.StartTimeout = patience
	}
	config := Config{
		Task: framework.Task{
			Config: job, Job: "test", Workers: workers, Address: "127.0.0.1", LogDir: r.path("logs"),
			Env: map[string]string{"PATH": os.Getenv("PATH"), "HOME": os.Getenv("HOME")},
		},
		Sandbox: box, WorkDir: r.dir, ScratchDir: r.path("scratch"), Stdout: r.create("stdout"), Stderr: r.create("stderr"),
		Notify: func(event string) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.events = append(r.events, event)
		},
	}
	for _, change := range adjust {
		change(&config)
	}
	r.Pool, err = NewPool(config)
	must(t, err)
	t.Cleanup(r.Close)
	return r
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) create(name string) *os.File {
	file, err := os.Create(r.path(name))
	must(r.t, err)
	r.t.Cleanup(func() { _ = file.Close() })
	return file
}

func (r *rig) read(name string) string {
	content, _ := os.ReadFile(r.path(name))
	return string(content)
}

func (r *rig) notified() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.events, "\n")
}

// start begins the next generation, in which this member's first rank is the given one.
func (r *rig) start(firstRank int) {
	r.generation++
	ports, role := r.State().Ports, jobspec.DefaultRole
	seats := []run.Seat{{Member: "this", Role: role, Address: "127.0.0.1", Workers: r.config.Task.Workers, Ports: ports.Own}}
	if firstRank > 0 {
		seats = append([]run.Seat{{Member: "other", Role: role, Address: "127.0.0.1", Workers: firstRank}}, seats...)
	}
	r.Start(run.Generation{Number: r.generation, LeadPorts: map[string]int{role: ports.Lead}, Seats: seats}, len(seats)-1)
}

// await looks at the state only when the pool says that it changed.
func (r *rig) await(what string, ok func(run.Workers) bool) run.Workers {
	r.t.Helper()
	for timeout := time.After(patience); ; {
		state := r.State()
		if ok(state) {
			return state
		}
		select {
		case <-r.Changed():
		case <-timeout:
			r.t.Fatalf("gave up waiting for %s: %+v\nfailure: %#v\n%s%s%s", what, state, state.Failure, r.read("stdout"), r.read("stderr"), r.notified())
		}
	}
}

func (r *rig) awaitEnd() run.Workers {
	r.t.Helper()
	return r.await("the end", func(s run.Workers) bool { return !s.Running })
}

func (r *rig) awaitFailure() *run.Failure {
	r.t.Helper()
	return r.await("a failure", func(s run.Workers) bool { return s.Failure != nil }).Failure
}

func (r *rig) awaitText(name string, parts ...string) {
	r.t.Helper()
	r.eventually(func() error { return containsAll(r.read(name), parts...) })
}

func (r *rig) awaitEvent(parts ...string) {
	r.t.Helper()
	r.eventually(func() error { return containsAll(r.notified(), parts...) })
}

func (r *rig) eventually(check func() error) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up: %v\nstderr: %s", err, r.read("stderr"))
		}
	}
}

func containsAll(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("no %q in:\n%s", part, text[max(0, len(text)-4000):])
		}
	}
	return nil
}

// stopped gives an order and returns the final state.
func (r *rig) stopped(order run.Stop) run.Workers {
	r.t.Helper()
	r.Stop(order)
	return r.awaitEnd()
}
