package preload

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"nomad-driver-elastic/internal/host/proc"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/host/users"
)

// Once a sandbox is open, its reaper would take the exit of the program that looks a user up.
var lookUpUser = sync.OnceValues(func() (sandbox.User, error) {
	return users.Policy{DefaultUser: "root", AllowRoot: true}.Resolve(users.Task{}, "")
})

// How warm workers behave is tested through the pool, in package worker.

func TestPythonOptions(t *testing.T) {
	for args, want := range map[string]string{
		"train.py -I":                    "",
		"-u -X utf8 -Werror train.py":    "-u -X utf8 -Werror",
		"-Im train":                      "-I",
		"-O -c pass":                     "-O",
		"-Wignore::DeprecationWarning x": "-Wignore::DeprecationWarning",
		"-- -odd.py":                     "",
	} {
		if got := strings.Join(pythonOptions(strings.Fields(args)), " "); got != want {
			t.Errorf("the options of %q are %q", args, got)
		}
	}
}

func FuzzPythonOptions(f *testing.F) {
	f.Add("-uX dev -Bm train")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Fields(line)
		if !strings.HasPrefix(strings.Join(args, " "), strings.Join(pythonOptions(args), " ")) {
			t.Errorf("the options of %q are %q", args, pythonOptions(args))
		}
	})
}

func TestModuleThatOpensADeviceIsLeftOut(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "greedy.py"), []byte(`device = open("/dev/zero")`), 0o644); err != nil {
		t.Fatal(err)
	}
	user, err := lookUpUser()
	if err != nil {
		t.Fatal(err)
	}
	box, err := sandbox.Open(sandbox.Spec{ID: dir, User: user, TaskDir: dir})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = box.Close() }()
	events, changed := make(chan string, 10), make(chan bool, 10)
	set := NewSet(Config{
		Sandbox: box, Argv: []string{"python3", "train.py"}, Dir: dir, HookDir: filepath.Join(dir, "hook"),
		Envs:    []map[string]string{{"PATH": os.Getenv("PATH"), "HOME": os.Getenv("HOME")}},
		Modules: []string{"greedy", "decimal"}, Devices: "/dev/zero", Timeout: time.Minute,
		Notify: func(event string) { events <- event }, Changed: func() {
			select {
			case changed <- true:
			default:
			}
		},
	})
	defer set.Close()
	for set.Warming() {
		<-changed
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	if len(events) != 1 || !strings.Contains(<-events, "opens /dev/zero") || len(set.plan.Excluded) != 1 {
		t.Errorf("plan = %+v", set.plan)
	}
	if in := set.slots[0].in; in == nil || !proc.IsWaitingInterpreter(in.process.Pid) {
		t.Error("no interpreter waits with the other module")
	}
}
