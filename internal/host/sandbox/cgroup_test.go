package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

var zeroDevice = DeviceNode{Major: 1, Minor: 5}

const tryDevices = `for d in zero urandom; do head -c1 /dev/$d >/dev/null 2>&1 && echo open || echo denied; done`

func planOn(h host, spec *Spec, nomadCgroup string) {
	spec.UseCgroups(h.plan(spec.ID, nomadCgroup, spec.Limits.Cores != ""))
}

// plannedSpec uses this machine's cgroups, of whichever version.
func plannedSpec(t *testing.T, limits Limits, denied ...DeviceNode) Spec {
	h := thisHost()
	need(t, h.has(memoryController) && h.has(cpusetController) && h.has(devicesController), "root and cgroups")
	spec := newSpec(t)
	spec.Limits, spec.DeniedDevices = limits, denied
	planOn(h, &spec, "")
	return spec
}

func TestMemoryKillIsBlamedOnItsVictimAlone(t *testing.T) {
	s := open(t, plannedSpec(t, Limits{MemoryBytes: 32 << 20}))
	bystander, swept := startShell(t, s, "exec sleep 600", false), startShell(t, s, "exec sleep 600", false)
	// The limit is on the task: this process may pass it.
	ballast := []byte(strings.Repeat("x", 64<<20))
	for _, script := range []string{"exec tail /dev/zero", "tail /dev/zero; exit $?"} {
		if exit := startShell(t, s, script, false).Exit(); !exit.OutOfMemory {
			t.Errorf("%s ended with %+v beside %d bytes of ours", script, exit, len(ballast))
		}
	}
	must(t, syscall.Kill(bystander.Pid, syscall.SIGKILL))
	must(t, s.Sweep(t.Context()))
	if bystander.Exit().OutOfMemory || swept.Exit().OutOfMemory {
		t.Errorf("others ended with %+v and %+v", bystander.Exit(), swept.Exit())
	}
}

func TestMemoryKillOfAChildIsNotedAndNotBlamedOnPeers(t *testing.T) {
	s := open(t, plannedSpec(t, Limits{MemoryBytes: 32 << 20}))
	peer := startShell(t, s, "exec sleep 600", false)
	if exit := startShell(t, s, "tail /dev/zero; exit 1", false).Exit(); exit != (Exit{Code: 1, AfterMemoryKill: true}) {
		t.Errorf("the parent ended with %+v", exit)
	}
	peer.SignalGroup(syscall.SIGKILL)
	nextGeneration := startShell(t, s, "kill -KILL $$", false)
	for _, exit := range []Exit{peer.Exit(), nextGeneration.Exit()} {
		if exit != (Exit{Code: 137, Signal: syscall.SIGKILL}) {
			t.Errorf("another process ended with %+v", exit)
		}
	}
}

func TestAKillShowsUntilTheProcessIsCollected(t *testing.T) {
	s := open(t, newSpec(t))
	pid := startShell(t, s, "exec sleep 600", false).Pid
	s.reaper.mu.Lock()
	defer s.reaper.mu.Unlock()
	before := wasKilled(pid)
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	for err := error(unix.EINTR); err == unix.EINTR; {
		err = unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	}
	if before || !wasKilled(pid) {
		t.Errorf("before the kill %t, after it %t", before, wasKilled(pid))
	}
}

// Files in memory count against the limit and outlive their writer, so the kernel has nothing to kill.
func TestStartReturnsWhileTheLimitIsUsedUp(t *testing.T) {
	spec := plannedSpec(t, Limits{MemoryBytes: 16 << 20})
	file := "/dev/shm/" + spec.ID
	t.Cleanup(func() { must(t, os.Remove(file)) })
	s := open(t, spec)
	if exit := startShell(t, s, "exec cat /dev/zero >"+file, false).Exit(); exit.Code == 0 {
		t.Fatalf("the writer ended with %+v", exit)
	}
	for range 20 {
		if p, err := s.Start(Command{Argv: []string{"sh", "-c", "exec cat /dev/zero >>" + file}}); err == nil && p.Exit().Code == 0 {
			t.Fatal("a writer got past the limit")
		}
	}
}

func TestCoresAndDevicesAreEnforcedAndTheGroupsRemoved(t *testing.T) {
	spec := plannedSpec(t, Limits{Cores: "0", CPUShares: 500, CPUQuotaMicros: 50_000}, zeroDevice)
	s := open(t, spec)
	expect(t, s, "grep Cpus_allowed_list /proc/self/status;"+tryDevices, "Cpus_allowed_list: 0 denied open")
	zero, err := os.Open("/dev/zero")
	must(t, err)
	closeQuietly(zero)

	sleeper := startShell(t, s, "echo $$; exec sleep 600", false).pid(t)
	usage, err := Measure(spec, os.Getpid())
	if _, counted := usage.ByPid[sleeper]; err != nil || !counted || usage.Memory.Usage == 0 {
		t.Errorf("measured %+v, %v", usage, err)
	}
	must(t, s.Close())
	wantMissing(t, spec.Cgroups.Scope)
	for _, dir := range spec.Cgroups.Controllers {
		wantMissing(t, dir)
	}
}

// A v1 machine has a v2 hierarchy too, without controllers. All but the limits work there.
func TestV2FiltersDevicesAndKillsOnTheRealKernel(t *testing.T) {
	root := cgroupRoot
	if !thisHost().unified {
		root += "/unified"
	}
	need(t, isRoot() && isWritableFilesystem(root, unix.CGROUP2_SUPER_MAGIC) && canCloneIntoCgroup() && canFilterDevices(), "root and cgroup v2")
	spec := newSpec(t)
	// The block device has urandom's numbers, which must not deny urandom.
	spec.DeniedDevices = []DeviceNode{{Block: true, Major: 1, Minor: 9}, {Major: 240, Minor: 9}, zeroDevice}
	planOn(host{root: root, unified: true, controllers: []string{devicesController}}, &spec, "")
	s := open(t, spec)
	expect(t, s, tryDevices, "denied open")

	unmarked := startShell(t, s, `exec env -i bash -c 'ulimit -x unlimited; echo $$; exec sleep 600'`, false)
	unmarked.pid(t)
	usage, err := Measure(spec, os.Getpid())
	if _, counted := usage.ByPid[unmarked.Pid]; err != nil || !counted || usage.UserTime+usage.SystemTime == 0 {
		t.Errorf("measured %+v, %v", usage, err)
	}
	cgroupOf(spec).kill()
	if exit := unmarked.Exit(); exit.Signal != syscall.SIGKILL {
		t.Errorf("cgroup.kill ended it with %+v", exit)
	}
	must(t, Reclaim(spec))
	wantMissing(t, spec.Cgroups.Scope)
}

func TestV2LimitsGoToNomadsScopeWhichStays(t *testing.T) {
	root := t.TempDir()
	scope := filepath.Join(root, "nomad.slice", "reserve.slice", "alloc.train.scope")
	must(t, os.MkdirAll(scope, 0o755))
	want := map[string]string{
		"memory.max": "2048", "memory.low": "1024", "memory.swap.max": "0", "cpu.weight": "39", "cpu.max": "5000 100000", "cpuset.cpus": "2-3",
	}
	for file := range want {
		must(t, os.WriteFile(filepath.Join(scope, file), []byte("max"), 0o644))
	}
	must(t, os.WriteFile(filepath.Join(scope, "memory.events"), []byte("oom 3\noom_kill 2\n"), 0o644))
	spec := Spec{ID: "id", Limits: Limits{MemoryBytes: 2048, ReservedMemoryBytes: 1024, CPUShares: 1024, CPUQuotaMicros: 5000, Cores: "2-3"}}
	planOn(host{root: root, unified: true, controllers: []string{memoryController, cpuController, cpusetController}}, &spec, scope)

	group := cgroupOf(spec)
	must(t, group.create())
	must(t, group.remove())
	for file, value := range want {
		if got, err := os.ReadFile(filepath.Join(scope, file)); string(got) != value {
			t.Errorf("%s is %q, want %q; %v", file, got, value, err)
		}
	}
	if kills := group.oomKills(); kills != 2 {
		t.Errorf("read %d kills, want 2", kills)
	}
}

func TestPlanUsesOnlyWhatTheNodeHas(t *testing.T) {
	root, name := t.TempDir(), markerOf("id").cgroupName()
	cpuset := root + "/cpuset/jobs/reserve/alloc.train"
	must(t, os.MkdirAll(cpuset, 0o755))
	must(t, os.MkdirAll(root+"/memory/jobs", 0o755))
	asked := Spec{ID: "id", Limits: Limits{MemoryBytes: 1, CPUShares: 2, Cores: "3"}, DeniedDevices: []DeviceNode{zeroDevice}}

	spec := asked
	planOn(host{root: root, controllers: []string{memoryController, cpusetController, devicesController}}, &spec, cpuset)
	want := Cgroups{NomadOwned: cpuset, Controllers: map[string]string{
		"cpuset": cpuset, "memory": root + "/memory/jobs/" + name, "devices": root + "/devices/" + name,
	}}
	if !reflect.DeepEqual(spec.Cgroups, want) {
		t.Errorf("got %+v, want %+v", spec.Cgroups, want)
	}
	spec = asked
	planOn(host{root: root}, &spec, "/sys/fs/cgroup/nomad.slice/share.slice/missing.scope")
	if !reflect.DeepEqual(spec, Spec{ID: "id"}) {
		t.Errorf("without cgroups got %+v", spec)
	}
}

func FuzzParseCounters(f *testing.F) {
	f.Add("max\n12\nrss -1", uint64(7))
	f.Fuzz(func(t *testing.T, others string, kills uint64) {
		if got := parseCounters(fmt.Sprintf("%s\noom_kill %d\n", others, kills))["oom_kill"]; got != kills {
			t.Errorf("got %d, want %d", got, kills)
		}
	})
}

func TestAChargedFileTakesTheTasksMemory(t *testing.T) {
	s := open(t, plannedSpec(t, Limits{MemoryBytes: 256 << 20}))
	fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC)
	must(t, err)
	file := os.NewFile(uintptr(fd), "test")
	defer closeQuietly(file)
	must(t, s.Charge(file, 100<<20))
	if left, limit, err := s.MemoryLeft(); err != nil || limit != 256<<20 || left > 156<<20 || left < 140<<20 {
		t.Errorf("%d of %d bytes are left (%v)", left, limit, err)
	}
}
