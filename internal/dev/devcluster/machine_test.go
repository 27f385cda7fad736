package devcluster

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	Init()
	os.Exit(m.Run())
}

// runScript starts a script on a new machine, and returns what it printed before the line "end".
func runScript(t *testing.T, isolation Isolation, script string) (*Machine, string) {
	t.Helper()
	machine, err := NewMachine(isolation)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = machine.Close() })
	log := filepath.Join(t.TempDir(), "log")
	daemon, err := machine.Start(Command{Argv: []string{"/bin/sh", "-c", script + "; echo end; exec sleep 1000"}, Env: os.Environ(), Log: log})
	if err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); !strings.HasSuffix(Tail(log), "end"); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) || !daemon.Running() {
			t.Fatalf("the script printed %q", Tail(log))
		}
	}
	return machine, strings.TrimSpace(strings.TrimSuffix(Tail(log), "end"))
}

func TestMachineIsNotRootAndKillsOrphans(t *testing.T) {
	machine, uid := runScript(t, Isolation{}, "(setsid sleep 1000 &); id -u")
	if uid == "0" {
		t.Error("the script ran as root")
	}
	processes := machine.Processes()
	if err := machine.Close(); err != nil || len(processes) < 2 {
		t.Fatalf("closing a machine with %v: %v", processes, err)
	}
	if slices.ContainsFunc(processes, func(p Process) bool { return Alive(p.Pid) }) {
		t.Errorf("some of %v are alive", processes)
	}
}

func TestRootMachineKeepsItsCgroupsToItself(t *testing.T) {
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("this test needs root")
	}
	machine, printed := runScript(t, Isolation{Root: true}, `
		for mount in $(awk '$3 ~ /^cgroup/ { print $2 }' /proc/mounts | sort -u); do mkdir "$mount/made-inside"; done; echo $(id -u) $PPID`)
	if printed != "0 1" || len(machine.cgroups) == 0 {
		t.Fatalf("the uid and parent are %q, and the cgroups %v", printed, machine.cgroups)
	}
	for _, group := range machine.cgroups {
		if _, err := os.Stat(filepath.Join(group.Dir, "made-inside")); err != nil {
			t.Error(err)
		}
	}
	if err := machine.Close(); err != nil {
		t.Fatal(err)
	}
	for _, group := range machine.cgroups {
		if _, err := os.Stat(group.Dir); err == nil {
			t.Errorf("%s is left", group.Dir)
		}
	}
}

func TestPortBlocksDoNotOverlap(t *testing.T) {
	taken := map[int]bool{}
	for range 40 {
		block, err := claimPorts()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = block.claim.Close() })
		if port := block.take(); taken[port] {
			t.Fatalf("port %d was handed out twice", port)
		} else {
			taken[port] = true
		}
	}
}
