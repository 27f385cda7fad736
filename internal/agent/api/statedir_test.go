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

func TestAgentIsGoneWhenItsLockIs(t *testing.T) {
	dir, lock := newStateDir(t)
	client := Attach(Ref{Dir: dir})
	if !dir.locked(false) {
		t.Fatal("an agent that holds its lock counts as gone")
	}
	must(t, os.WriteFile(dir.path(logFile), []byte("panic: boom\n"), 0o600))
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
	if diff := cmp.Diff(want, dir.readResult()); diff != "" {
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
	if got := dir.readResult(); info.Size() != resultRoom || got.Message != "done" || got.Events[len(got.Events)-1].Message != "last" {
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
