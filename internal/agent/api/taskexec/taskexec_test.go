package taskexec

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/host/users"
)

// Once a sandbox is open, its reaper would take the exit of the program that looks a user up.
var lookUpUser = sync.OnceValues(func() (sandbox.User, error) {
	return users.Policy{DefaultUser: "nobody"}.Resolve(users.Task{}, "")
})

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(ctx context.Context, t *testing.T, request Request) (*Session, error) {
	user, err := lookUpUser()
	must(t, err)
	box, err := sandbox.Open(sandbox.Spec{ID: rand.Text(), User: user, TaskDir: "/"})
	must(t, err)
	server := httptest.NewServer(Handler{Sandbox: box, Env: []string{"GREETING=hello"}})
	t.Cleanup(func() {
		must(t, box.Close())
		server.Close()
	})
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	must(t, err)
	must(t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	return Start(ctx, conn, request)
}

func run(t *testing.T, script string, tty bool, inputs ...Input) (stdout, stderr string, exit Exit) {
	session, err := start(t.Context(), t, Request{Argv: []string{"sh", "-c", script}, TTY: tty})
	must(t, err)
	go func() {
		for _, input := range inputs {
			_ = session.Send(input) // what is lost shows in the output
		}
	}()
	var out, errOut bytes.Buffer
	exit, err = session.Receive(func(stdout, stderr []byte) error {
		out.Write(stdout)
		errOut.Write(stderr)
		return nil
	})
	must(t, err)
	return out.String(), errOut.String(), exit
}

func TestBytesPassUnchangedAndTheExitCodeComesLast(t *testing.T) {
	data := make([]byte, 3<<20)
	_, _ = rand.Read(data)
	stdout, stderr, exit := run(t, "cat; echo $GREETING >/dev/stderr; exit 3", false, Input{Stdin: data, CloseStdin: true})
	if stdout != string(data) || stderr != "hello\n" || exit != (Exit{Code: 3}) {
		t.Errorf("got %d bytes, %q, %+v", len(stdout), stderr, exit)
	}
}

func TestBackgroundProcessesDoNotHoldTheSession(t *testing.T) {
	if stdout, _, _ := run(t, "sleep 600 & yes >&2 & echo done", false); stdout != "done\n" {
		t.Errorf("got %q", stdout)
	}
}

func TestTerminalHasASizeAndAnEndOfFile(t *testing.T) {
	stdout, _, exit := run(t, "cat; stty size </dev/tty", true, Input{Rows: 30, Columns: 90}, Input{CloseStdin: true})
	if stdout != "30 90\r\n" || exit.Code != 0 {
		t.Errorf("got %q, %+v", stdout, exit)
	}
}

func TestMissingCommandIsNamed(t *testing.T) {
	if _, err := start(t.Context(), t, Request{Argv: []string{"no-such"}}); err == nil || !strings.Contains(err.Error(), `command "no-such"`) {
		t.Errorf("got %v", err)
	}
}

func TestHangingUpKillsACommandThatReadsNoInput(t *testing.T) {
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	session, err := start(ctx, t, Request{Argv: []string{"sh", "-c", "echo $$; exec sleep 600"}})
	must(t, err)
	must(t, session.Send(Input{Stdin: make([]byte, 1<<20)}))
	var pid int
	_, _ = session.Receive(func(stdout, _ []byte) error {
		pid, err = strconv.Atoi(strings.TrimSpace(string(stdout)))
		return os.ErrClosed
	})
	must(t, err)
	hangUp()
	for deadline := time.Now().Add(time.Minute); !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("process %d still runs", pid)
		}
	}
}
