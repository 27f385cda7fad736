package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"

	"nomad-driver-elastic/internal/base/version"
	"nomad-driver-elastic/internal/cli/report"
)

// liveText is the output of a command that may still be running.
type liveText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *liveText) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(data)
}

func (l *liveText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// invocation is one run of the elastic command. Its fields may be changed until it starts.
type invocation struct {
	*exec.Cmd
	t              testing.TB
	stdout, stderr liveText
	done           chan struct{}
}

func (c *cluster) elastic(args ...string) *invocation {
	i := &invocation{Cmd: c.command("elastic", args...), t: c.t}
	i.Stdout, i.Stderr = &i.stdout, &i.stderr
	return i
}

func (i *invocation) with(env ...string) *invocation {
	i.Env = append(i.Env, env...)
	return i
}

func (i *invocation) from(dir string) *invocation {
	i.Dir = dir
	return i
}

func (i *invocation) start() *invocation {
	i.t.Helper()
	must(i.t, i.Start())
	i.done = make(chan struct{})
	go func() { _ = i.Wait(); close(i.done) }()
	return i
}

// onTerminal starts the command with a terminal as its standard output.
func (i *invocation) onTerminal() *invocation {
	i.t.Helper()
	screen, terminal, err := pty.Open()
	must(i.t, err)
	defer terminal.Close()
	i.t.Cleanup(func() { _ = screen.Close() })
	go func() { _, _ = io.Copy(&i.stdout, screen) }()
	i.Stdout = terminal
	return i.with("TERM=xterm", "NO_COLOR=").start()
}

func (i *invocation) String() string {
	return fmt.Sprintf("elastic %q\nstdout:\n%.4000s\nstderr:\n%s", i.Args[1:], &i.stdout, &i.stderr)
}

// exits starts the command if need be, and waits for it to end with a code.
func (i *invocation) exits(code int) *invocation {
	i.t.Helper()
	if i.done == nil {
		i.start()
	}
	eventually(i.t, "the command to end", func() error {
		select {
		case <-i.done:
			return nil
		default:
			return errors.New(i.String())
		}
	})
	if got := i.ProcessState.ExitCode(); got != code {
		i.t.Fatalf("exit code %d, want %d: %s", got, code, i)
	}
	return i
}

// prints wants success, and these parts on standard output, which it returns.
func (i *invocation) prints(parts ...string) string {
	i.t.Helper()
	must(i.t, containsAll(i.exits(0).stdout.String(), parts...))
	return i.stdout.String()
}

// refuses wants exit code 1, nothing on standard output, and these parts on standard error.
func (i *invocation) refuses(parts ...string) {
	i.t.Helper()
	if err := containsAll(i.exits(1).stderr.String(), parts...); err != nil || i.stdout.String() != "" {
		i.t.Fatalf("want only an error with %q: %s", parts, i)
	}
}

// shows waits for parts on standard output or standard error.
func (i *invocation) shows(parts ...string) {
	i.t.Helper()
	eventually(i.t, "the command's output", func() error { return containsAll(i.stdout.String()+i.stderr.String(), parts...) })
}

func (j *job) status() (status report.Job) {
	j.t.Helper()
	must(j.t, json.Unmarshal([]byte(j.c.elastic("status", "--json", "-n", j.namespace(), j.ID).prints()), &status))
	return status
}

// waitReport waits until elastic status gives a state, and a reason with these parts.
func (j *job) waitReport(state report.State, parts ...string) (status report.Job) {
	j.t.Helper()
	eventually(j.t, fmt.Sprintf("the state %s", state), func() error {
		status = j.status()
		starting := slices.ContainsFunc(status.Members, func(m report.Member) bool { return m.State == report.MemberStarting })
		if status.State != state || starting {
			return fmt.Errorf("%+v", status)
		}
		return containsAll(status.Reason, parts...)
	})
	return status
}

// keysUnder lists the names of a job's keys.
func (j *job) keysUnder() []string {
	j.t.Helper()
	keys, _, err := j.c.Consul.KV().Keys(j.key(""), "", nil)
	must(j.t, err)
	return keys
}

func TestCLIRefusesBadInput(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	c.elastic("--version").prints(version.Version)
	for _, bad := range []struct{ args, want string }{
		{"frobnicate", `unknown command "frobnicate"`},
		{"status --bogus", "unknown flag: --bogus"},
		{"status a b", "usage: elastic status [JOB]"},
		{"status nosuch", `no elastic job "nosuch" in namespace "default"`},
		{"status --watch nosuch", `no elastic job "nosuch"`},
		{"status -n * nosuch", "only lists jobs"},
		{"status --ca-cert /nonexistent.pem", "/nonexistent.pem"},
		{"logs nosuch", `no elastic job "nosuch"`},
		{"logs nosuch --rank -1", "--rank -1"},
		{"logs nosuch --generation 0", "--generation 0"},
		{"logs nosuch --cause --follow", "[cause follow]"},
		{"scale nosuch 2", `no elastic job "nosuch"`},
		{"scale nosuch 4:2", `np = "4:2": MIN is greater than MAX`},
		{"scale nosuch many", `np = "many"`},
		{"scale nosuch", "usage: elastic scale JOB N|MIN:MAX"},
		{"clean nosuch", `no elastic job "nosuch"`},
		{"clean", "usage: elastic clean JOB"},
		{"--job_id nosuch --np 2 scale", `no elastic job "nosuch"`},
		{"--job_id nosuch --np 4:2 scale", "MIN is greater than MAX"},
		{"--job_id nosuch scale", `np = ""`},
		{"--job_id nosuch clean", `no elastic job "nosuch"`},
		{"--job_id nosuch --np 2 grow", `unknown command "grow"`},
		{"run", "usage: elastic run"},
		{"run nosuch.py", "nosuch.py: no such file"},
		{"run --nnodes 4:2 --no-ship /train.py", `--nnodes "4:2": MIN is greater than MAX`},
	} {
		c.elastic(strings.Fields(bad.args)...).with("PADDLE_ELASTIC_JOB_ID=", "PADDLE_ELASTIC_NP=", "PADDLE_ELASTIC_SERVER=").refuses(bad.want)
	}
	if keys, _, err := c.Consul.KV().Keys("elastic/default/nosuch", "", nil); err != nil || len(keys) > 0 {
		t.Errorf("keys were written for a job that does not exist: %q, %v", keys, err)
	}
}
