package api

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/core/run"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStateDir(t *testing.T) (StateDir, *os.File) {
	t.Helper()
	dir := StateDir(filepath.Join(t.TempDir(), "member"))
	lock, err := dir.create()
	must(t, err)
	t.Cleanup(func() { _ = lock.Close() })
	return dir, lock
}

func readResult(t *testing.T, dir StateDir) Result {
	t.Helper()
	result, err := dir.readResult()
	must(t, err)
	return result
}

// A link to itself cannot be opened even by root, and stands for any error, such as EMFILE.
func TestAgentIsNotGoneWhileItsLockCannotBeOpened(t *testing.T) {
	dir, lock := newStateDir(t)
	must(t, os.Rename(dir.path(lockFile), dir.path("aside")))
	must(t, os.Symlink(lockFile, dir.path(lockFile)))
	client := Attach(Ref{Dir: dir})
	events := make(chan Event, 1)
	go func() {
		defer close(events)
		client.Follow(func(event Event) { events <- event })
	}()
	if event := <-events; !strings.Contains(event.Message, "takes it to be alive") {
		t.Fatalf("the first event is %q", event.Message)
	}
	select {
	case <-client.Gone():
		t.Fatal("the agent counts as gone")
	default:
	}

	must(t, os.Rename(dir.path("aside"), dir.path(lockFile)))
	must(t, dir.WriteResult(Result{Exit: run.Exit{Message: "done"}}))
	must(t, lock.Close())
	if result := client.Result(); result.Code != 0 || result.Message != "done" {
		t.Errorf("the agent ends with %+v", result)
	}
	if event, more := <-events; more {
		t.Errorf("the error was reported again: %q", event.Message)
	}
}

func TestResultOfALaterFormat(t *testing.T) {
	dir, _ := newStateDir(t)
	must(t, os.WriteFile(dir.path(resultFile), []byte(`{"format":2,"code":"none"}`), 0o600))
	if result := readResult(t, dir); result.Code != 1 || !strings.Contains(result.Message, "later release") {
		t.Errorf("got %+v", result)
	}
}

func TestAgentIsGoneWhenItsLockIs(t *testing.T) {
	dir, lock := newStateDir(t)
	client := Attach(Ref{Dir: dir})
	if alive, err := dir.agentAlive(false); !alive {
		t.Fatalf("an agent that holds its lock counts as gone: %v", err)
	}
	must(t, os.WriteFile(dir.path(crashFile), []byte("panic: boom\n"), 0o600))
	must(t, lock.Close())
	if result := client.Result(); result.Code != 1 || !strings.Contains(result.Message, "panic: boom") {
		t.Errorf("an agent that crashed gives %+v", result)
	}
}

func TestAgentIsGoneAfterAReboot(t *testing.T) {
	if result := Attach(Ref{Dir: StateDir(filepath.Join(t.TempDir(), "gone"))}).Result(); result.Code != 1 || !strings.Contains(result.Message, "reboot") {
		t.Errorf("got %+v", result)
	}
}

// An agent of any release may end under this driver, so this text must stay readable.
func TestResultOfFormat1(t *testing.T) {
	dir, _ := newStateDir(t)
	must(t, os.WriteFile(dir.path(resultFile), []byte(`{"format":1,"code":3,"message":"why","out_of_memory":true,"keep_record":true,
		"at":"2026-01-02T03:04:05Z","events":[{"at":"2026-01-02T03:04:05Z","message":"last"}]}     `), 0o600))
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	want := Result{Format: 1, Exit: run.Exit{Code: 3, Message: "why", OutOfMem: true}, KeepRecord: true, At: at, Events: []Event{{at, "last"}}}
	if diff := cmp.Diff(want, readResult(t, dir)); diff != "" {
		t.Error(diff)
	}
}

func TestResultFitsTheRoomSetAside(t *testing.T) {
	dir, _ := newStateDir(t)
	result := Result{Exit: run.Exit{Message: "done"}}
	for range 32 {
		result.Events = append(result.Events, Event{Message: strings.Repeat("x", 2000)})
	}
	result.Events[len(result.Events)-1].Message = "last"
	must(t, dir.WriteResult(result))
	info, err := os.Stat(dir.path(resultFile))
	must(t, err)
	if got := readResult(t, dir); info.Size() != resultRoom || got.Message != "done" || got.Events[len(got.Events)-1].Message != "last" {
		t.Errorf("a file of %d bytes gives %q with %d events", info.Size(), got.Message, len(got.Events))
	}
}

func TestLogPipeMustBeAPipeInsideTheAllocation(t *testing.T) {
	alloc, elsewhere := t.TempDir(), t.TempDir()
	must(t, unix.Mkfifo(filepath.Join(alloc, "pipe"), 0o600))
	must(t, unix.Mkfifo(filepath.Join(elsewhere, "pipe"), 0o600))
	must(t, os.Symlink(elsewhere, filepath.Join(alloc, "link")))
	must(t, os.WriteFile(filepath.Join(alloc, "file"), nil, 0o600))
	for name, accepted := range map[string]bool{"pipe": true, "link/pipe": false, "file": false} {
		file, err := OpenFIFO(alloc, filepath.Join(alloc, name))
		if (err == nil) != accepted {
			t.Errorf("%s: %v", name, err)
		}
		_ = file.Close()
	}
}
