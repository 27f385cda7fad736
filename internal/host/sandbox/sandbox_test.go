package sandbox

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// need skips a test that this machine cannot run. In CI it fails it.
func need(t testing.TB, present bool, what string) {
	t.Helper()
	if !present && os.Getenv("CI") != "" {
		t.Fatal("this test needs " + what)
	}
	if !present {
		t.Skip("this test needs " + what)
	}
}

func wantError(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}

// openDir makes a directory that any user can reach and write to.
func openDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/tmp", "sandbox-test-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chmod(dir, 0o777))
	return dir
}

func newSpec(t testing.TB) Spec {
	user := User{Name: "nobody", UID: 65534, GID: 65534}
	if !isRoot() {
		user.UID, user.GID = uint32(os.Geteuid()), uint32(os.Getegid())
	}
	return Spec{ID: rand.Text(), User: user, TaskDir: openDir(t)}
}

func open(t testing.TB, spec Spec) *Sandbox {
	t.Helper()
	s, err := Open(spec)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

// A shell is a started script and its output.
type shell struct {
	*Process
	output *bufio.Reader
}

func startShell(t testing.TB, s *Sandbox, script string, skipSweep bool) shell {
	t.Helper()
	r, w, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { closeQuietly(r) })
	defer closeQuietly(w)
	must(t, r.SetReadDeadline(time.Now().Add(2*time.Minute)))
	p, err := s.Start(Command{Argv: []string{"sh", "-c", script}, Stdout: w, Stderr: w, SkipSweep: skipSweep})
	must(t, err)
	return shell{p, bufio.NewReader(r)}
}

// pid reads a line that is a pid.
func (sh shell) pid(t testing.TB) int {
	t.Helper()
	line, err := sh.output.ReadString('\n')
	must(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(line))
	must(t, err)
	return pid
}

// expect runs a script and compares the words that it prints.
func expect(t testing.TB, s *Sandbox, script, want string) {
	t.Helper()
	output, err := io.ReadAll(startShell(t, s, script, false).output)
	must(t, err)
	if got := strings.Join(strings.Fields(string(output)), " "); got != want {
		t.Errorf("%s\nprinted %q, want %q", script, got, want)
	}
}

func alive(pid int) bool {
	stat, err := os.ReadFile(procFile(pid, "stat"))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

// detached leaves its session, its environment and its parent, ignores signals, and prints its pid.
const detached = `(env -i setsid /bin/sh -c 'trap "" TERM HUP INT; echo $$; exec sleep 600' &);`

func TestExitIsReported(t *testing.T) {
	s := open(t, newSpec(t))
	for script, want := range map[string]Exit{
		"exit 0":        {},
		"exit 7":        {Code: 7},
		"kill -KILL $$": {Code: 137, Signal: syscall.SIGKILL},
	} {
		if got := startShell(t, s, script, false).Exit(); got != want {
			t.Errorf("%s ended with %+v, want %+v", script, got, want)
		}
	}
}

func TestSweepEndsDetachedDescendantsButHonoursSkipSweep(t *testing.T) {
	s := open(t, newSpec(t))
	worker := startShell(t, s, detached+"sleep 600", false)
	warm := startShell(t, s, "(sleep 600 & echo $!); sleep 600", true)
	stray, warmsOrphan := worker.pid(t), warm.pid(t)

	must(t, s.Sweep(t.Context()))
	if alive(worker.Pid) || alive(stray) || !alive(warm.Pid) || !alive(warmsOrphan) {
		t.Fatalf("alive: worker %t, its stray %t, skipSweep %t, its orphan %t", alive(worker.Pid), alive(stray), alive(warm.Pid), alive(warmsOrphan))
	}
	warm.IncludeInSweep()
	must(t, s.Sweep(t.Context()))
	if alive(warm.Pid) || alive(warmsOrphan) {
		t.Error("an enlisted process outlived the sweep")
	}
}

func TestSweepCatchesAProcessThatKeepsChangingItsPid(t *testing.T) {
	spec := newSpec(t)
	s := open(t, spec)
	must(t, os.WriteFile(filepath.Join(spec.TaskDir, "hop"), []byte("echo $$; [ $1 -gt 0 ] && setsid sh hop $(($1 - 1)) &"), 0o644))
	hopper := startShell(t, s, "sh hop 5000", false)
	for range 10 {
		hopper.pid(t)
	}
	must(t, s.Sweep(t.Context()))
	if left, err := s.reaper.children(); err != nil || len(left) > 0 {
		t.Fatalf("left %v, %v", left, err)
	}
	if rest, err := io.ReadAll(hopper.output); err != nil || strings.Count(string(rest), "\n") > 4900 {
		t.Errorf("it ran to its own end, %v", err)
	}
}

func TestReclaimFindsWhatLostItsEnvironmentAndNothingElse(t *testing.T) {
	otherSpec := newSpec(t)
	other := startShell(t, open(t, otherSpec), "echo $$; exec sleep 600", false).pid(t)
	spec := newSpec(t)
	s := open(t, spec)
	stray := startShell(t, s, detached, false).pid(t)
	unlimited := startShell(t, s, `exec bash -c 'ulimit -x unlimited; echo $$; sleep 600; :'`, false).pid(t)

	must(t, Reclaim(spec))
	if alive(stray) || alive(unlimited) || !alive(other) {
		t.Errorf("alive: without the variable %t, without the limit %t, another task's %t", alive(stray), alive(unlimited), alive(other))
	}
}

func TestSignalReachesTheProcessAndSignalGroupItsChildren(t *testing.T) {
	s := open(t, newSpec(t))
	lone := startShell(t, s, "sleep 600 & echo $!; wait", false)
	child := lone.pid(t)
	lone.Signal(syscall.SIGTERM)
	if exit := lone.Exit(); exit.Signal != syscall.SIGTERM || !alive(child) {
		t.Errorf("ended with %+v, child alive %t", exit, alive(child))
	}
	group := startShell(t, s, "sleep 600 & echo $!; wait", false)
	group.pid(t)
	group.SignalGroup(syscall.SIGKILL)
	_, err := io.ReadAll(group.output) // ends when the child has gone too
	must(t, err)
}

func TestCheckNamesWhatIsMissing(t *testing.T) {
	spec := newSpec(t)
	s := open(t, spec)
	must(t, os.WriteFile(filepath.Join(spec.TaskDir, "plain"), nil, 0o644))
	must(t, os.WriteFile(filepath.Join(spec.TaskDir, "orphan"), []byte("#!/no/such/interpreter\n"), 0o755))
	for want, c := range map[string]Command{
		"command: it is empty":                       {},
		`command "sh": not found in PATH "/nowhere"`: {Argv: []string{"sh"}, Env: []string{"PATH=/nowhere"}},
		`command "./plain": permission denied`:       {Argv: []string{"./plain"}},
		`command "/tmp": not a program`:              {Argv: []string{"/tmp"}},
		`work_dir "/nowhere": no such file`:          {Argv: []string{"sh"}, Dir: "/nowhere"},
		`plain": not a directory`:                    {Argv: []string{"sh"}, Dir: "plain"},
	} {
		wantError(t, s.Check(c), want)
	}
	_, err := s.Start(Command{Argv: []string{"./orphan"}})
	wantError(t, err, "the interpreter")
}

func TestCloseIgnoresSkipSweepAndRefusesMore(t *testing.T) {
	s := open(t, newSpec(t))
	warm := startShell(t, s, "sleep 600", true)
	must(t, s.Close())
	if alive(warm.Pid) {
		t.Error("a skipSweep process outlived Close")
	}
	if _, err := s.Start(Command{Argv: []string{"true"}}); !errors.Is(err, ErrClosed) {
		t.Errorf("Start after Close: %v", err)
	}
}

func TestProcessesHaveOnlyTheUsersRights(t *testing.T) {
	need(t, isRoot(), "root")
	spec := newSpec(t)
	spec.User = User{Name: "trainer", UID: 4321, GID: 4322, Groups: []uint32{4323}}
	s := open(t, spec)
	expect(t, s, `id -u; id -G; grep -E 'CapEff|NoNewPrivs' /proc/self/status; echo reopened >/dev/stderr`,
		"4321 4322 4323 CapEff: 0000000000000000 NoNewPrivs: 1 reopened")

	rootOnly := filepath.Join(spec.TaskDir, "root-only")
	must(t, os.WriteFile(rootOnly, nil, 0o660))
	link := filepath.Join(spec.TaskDir, "link")
	must(t, os.Symlink(rootOnly, link))
	wantError(t, s.AsUser(func() error { return os.WriteFile(link, []byte("x"), 0o644) }), "permission denied")
	must(t, os.WriteFile(link, nil, 0o644)) // the caller is still root
}

func TestMeasureWithoutCgroupsCountsStraysAndNotTheAgent(t *testing.T) {
	spec := newSpec(t)
	stray := startShell(t, open(t, spec), detached, false).pid(t)
	usage, err := Measure(spec, os.Getpid())
	must(t, err)
	if _, hasAgent := usage.ByPid[os.Getpid()]; hasAgent || usage.Memory != nil {
		t.Errorf("got %+v", usage)
	}
	if _, counted := usage.ByPid[stray]; !counted {
		t.Errorf("%d is not in %+v", stray, usage)
	}
}

func FuzzProcessName(f *testing.F) {
	f.Add("a) b (c", uint16(3))
	f.Fuzz(func(t *testing.T, name string, utime uint16) {
		dir := t.TempDir()
		stat := fmt.Sprintf("1 (%s) S 0 0 0 0 0 0 0 0 0 0 %d%s\n", name, utime, strings.Repeat(" 0", 38))
		must(t, os.Mkdir(dir+"/1", 0o755))
		must(t, os.WriteFile(dir+"/1/stat", []byte(stat), 0o644))
		procFS, err := procfs.NewFS(dir)
		must(t, err)
		own, _, err := readUsage(procFS, 1)
		if err != nil || own.UserTime != ticks(uint64(utime)) {
			t.Errorf("got %+v, %v", own, err)
		}
	})
}

func BenchmarkStart(b *testing.B) {
	s := open(b, newSpec(b))
	for b.Loop() {
		p, err := s.Start(Command{Argv: []string{"/bin/true"}})
		must(b, err)
		p.Exit()
	}
}

func BenchmarkSweepBesideAWarmProcess(b *testing.B) {
	s := open(b, newSpec(b))
	startShell(b, s, "sleep 600", true)
	for b.Loop() {
		must(b, s.Sweep(b.Context()))
	}
}
