package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/dev/devcluster"
)

const nomadsOwnToken = "token-that-only-nomad-may-know"

// TestContainment shares one root client. Device isolation is tested with the device plugin.
func TestContainment(t *testing.T) {
	t.Parallel()
	volume, tokenFile := openDir(t), filepath.Join(openDir(t), "consul-token")
	must(t, os.WriteFile(filepath.Join(volume, "data"), []byte("samples\n"), 0o644))
	must(t, os.WriteFile(tokenFile, []byte(nomadsOwnToken), 0o644))
	c := privateCluster(t, devcluster.Options{
		Root:         true,
		ServerConfig: "server {\ndefault_scheduler_config { memory_oversubscription_enabled = true }\n}",
		Client: devcluster.ClientOptions{
			Config: collectStats + fmt.Sprintf("client {\nhost_volume \"data\" { path = %q }\n}", volume),
			Env:    []string{"CONSUL_HTTP_TOKEN=" + nomadsOwnToken, "CONSUL_HTTP_TOKEN_FILE=" + tokenFile},
		},
	})
	// As Nomad's deployment guide has it.
	must(t, os.Chmod(filepath.Join(c.Clients[0].Dir, "data"), 0o700))

	for name, test := range map[string]func(*testing.T, *cluster){
		"fingerprint":           func(t *testing.T, c *cluster) { testEnforcesFingerprint(t, c, true) },
		"memory":                testMemoryLimitIsForAllWorkersTogether,
		"memory, a child":       testMemoryKillOfAChildIsNamed,
		"memory_max":            testMemoryMaxIsTheLimit,
		"cores":                 testReservedCoresAndShares,
		"strays":                testStraysDoNotOutliveAGeneration,
		"agent killed":          testStraysDoNotOutliveTheAgent,
		"secrets":               func(t *testing.T, c *cluster) { testAgentIsOutOfReach(t, c, tokenFile) },
		"environment":           testTaskEnvironmentDoesNotSteerTheAgent,
		"symlinks":              testSymlinksDoNotSteerTheAgent,
		"users":                 testUsers,
		"volumes":               func(t *testing.T, c *cluster) { testHostVolumes(t, c, volume) },
		"exec":                  testAllocExec,
		"stats":                 testAllocStats,
		"restart, with cgroups": testAllocRestart,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c.in(t))
		})
	}
}

func TestContainmentWithoutRoot(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, *cluster){
		"fingerprint":  func(t *testing.T, c *cluster) { testEnforcesFingerprint(t, c, false) },
		"strays":       testStraysDoNotOutliveAGeneration,
		"agent killed": testStraysDoNotOutliveTheAgent,
		"user":         testWorkersRunAsNomadsUser,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, sharedCluster(t))
		})
	}
}

func testEnforcesFingerprint(t *testing.T, c *cluster, enforced bool) {
	node, _, err := c.Nomad.Nodes().Info(c.Clients[0].NodeID, nil)
	must(t, err)
	for _, name := range []string{"user", "memory", "cpu", "cores", "devices", "mounts"} {
		if got := node.Attributes["driver.elastic.enforces."+name]; got != strconv.FormatBool(enforced) {
			t.Errorf("driver.elastic.enforces.%s is %q", name, got)
		}
	}
	if health := node.Drivers["elastic"].HealthDescription; strings.Contains(health, "memory limits") == enforced {
		t.Errorf("the driver's health is %q", health)
	}
}

// holdMemory takes 40 MB in rank 0, and then 100 MB in rank 1.
const holdMemory = `
import os, time
rank, shared = int(os.environ["ELASTIC_RANK"]), os.environ["SHARED"]
while rank == 1 and not os.path.exists(shared + "/held"):
    time.sleep(0.05)
held = b"x" * ([40, 100][rank] << 20)
print(rank, file=open(shared + "/held", "a"), flush=True)
while not os.path.exists(shared + "/done"):
    time.sleep(0.1)`

func testMemoryLimitIsForAllWorkersTogether(t *testing.T, c *cluster) {
	j := c.run(spec{Script: holdMemory, Interpreter: plainPython(t), Config: "nproc = 2\nmax_restarts = 0", Task: "resources { memory = 128 }"})
	j.waitFailed(1)
	j.waitEvent("rank 1 on client-0 was killed for exceeding the task's memory limit")
}

func testMemoryKillOfAChildIsNamed(t *testing.T, c *cluster) {
	j := c.run(spec{Script: "tail /dev/zero; exit 1", Config: "max_restarts = 0", Task: "resources { memory = 32 }"})
	j.waitFailed(1)
	j.waitEvent("rank 0 on client-0 exited 1", "killed for exceeding its memory limit")
}

func testMemoryMaxIsTheLimit(t *testing.T, c *cluster) {
	j := c.run(spec{Script: holdMemory, Interpreter: plainPython(t), Config: "nproc = 2\nmax_restarts = 0", Task: "resources {\nmemory = 32\nmemory_max = 200\n}"})
	j.waitLines("held", 2)
	output, code := j.exec("", "sh", "-c", "echo 1000 >/proc/self/oom_score_adj; exec tail /dev/zero") // or the kernel picks a worker
	if code != 137 {
		t.Errorf("a process without bounds ended with %d: %s", code, output)
	}
}

func testReservedCoresAndShares(t *testing.T, c *cluster) {
	allowed := func(pid int) string {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		must(t, err)
		_, rest, _ := strings.Cut(string(status), "Cpus_allowed_list:")
		return strings.Fields(rest)[0]
	}
	if _, err := strconv.Atoi(allowed(os.Getpid())); err == nil {
		unavailable(t, "this test needs two cores")
	}
	sharing := c.run(spec{Task: "resources { cpu = 1024 }", Script: `
		cat /sys/fs/cgroup/cpu$(sed -nE 's/^[0-9]+:cpu(,cpuacct)?://p' /proc/self/cgroup)/cpu.shares \
			/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/../cpu.weight >"$SHARED/share" 2>/dev/null
		` + untilDone})
	neighbour := sharing.workerPids(sharing.waitGeneration(0, 1).Seats...)[0]
	if got := sharing.waitLines("share", 1)[0]; got != "1024" && got != "39" { // on v1, and on v2
		t.Errorf("cpu = 1024 gave a share of %s", got)
	}

	j := c.run(spec{Config: "nproc = 2", Task: "resources { cores = 1 }", Script: `echo "$NOMAD_CPU_CORES" >>"$SHARED/cores"; ` + untilDone})
	core := j.waitLines("cores", 2)[0]
	seat := j.waitGeneration(0, 1).Seats[0]
	for _, pid := range j.workerPids(seat) {
		if got := allowed(pid); got != core {
			t.Errorf("a worker may run on %s, want only %s", got, core)
		}
	}
	if allowed(j.agentPid(seat.Alloc)) == core {
		t.Error("the agent is confined to the task's core")
	}
	if allowed(neighbour) == allowed(os.Getpid()) {
		t.Errorf("another task still runs on all of %s", allowed(neighbour))
	}
}

// leaveStray starts a process without a parent, a session or an environment, which ignores signals and holds a lock.
const leaveStray = `
exec 9>>"$SHARED/lock"
flock -n 9 && echo alone >>"$SHARED/starts" || echo "beside a stray" >>"$SHARED/starts"
(env -i setsid sh -c 'trap "" TERM INT HUP; echo up >>"$0"; exec sleep 7777' "$SHARED/strays" &)
`

func testStraysDoNotOutliveAGeneration(t *testing.T, c *cluster) {
	j := c.run(spec{Config: "max_restarts = 2", Script: leaveStray + `
		until [ "$(wc -l <"$SHARED/strays")" = "$ELASTIC_GENERATION" ]; do sleep 0.05; done
		[ "$ELASTIC_GENERATION" = 3 ]`})
	j.waitComplete(1)
	if got := j.lines("starts"); !slices.Equal(got, []string{"alone", "alone", "alone"}) {
		t.Errorf("the generations started %q", got)
	}
	must(t, lockIsFree(j))
}

func lockIsFree(j *job) error {
	lock, err := os.Open(filepath.Join(j.Dir, "lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return fmt.Errorf("a stray still holds its lock: %w", err)
	}
	return nil
}

func testStraysDoNotOutliveTheAgent(t *testing.T, c *cluster) {
	j := c.run(spec{Script: leaveStray + untilDone})
	j.waitLines("strays", 1)
	seat := j.waitGeneration(0, 1).Seats[0]
	cgroups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", j.workerPids(seat)[0]))
	must(t, err)
	if lockIsFree(j) == nil {
		t.Fatal("the stray is not running")
	}

	must(t, syscall.Kill(j.agentPid(seat.Alloc), syscall.SIGKILL))
	j.waitFailed(1)
	must(t, lockIsFree(j))
	for line := range strings.Lines(string(cgroups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		dir := filepath.Join("/sys/fs/cgroup", fields[1], fields[2])
		isTasks := strings.HasPrefix(filepath.Base(dir), "elastic-") && !strings.HasPrefix(filepath.Base(dir), "elastic-dev-")
		if _, err := os.Stat(dir); isTasks && !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("cgroup %s is left", dir)
		}
	}
}

func TestAgentKilledWhileNomadIsAway(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{})
	j := c.run(spec{Script: leaveStray + untilDone})
	j.waitLines("strays", 1)
	seat := j.waitGeneration(0, 1).Seats[0]
	workers := j.workerPids(seat)
	j.runningAlloc()

	c.Clients[0].Stop(syscall.SIGINT)
	must(t, syscall.Kill(j.agentPid(seat.Alloc), syscall.SIGKILL))
	j.waitGone(workers...)
	must(t, c.Clients[0].Start(t.Context()))
	j.waitFailed(1)
	must(t, lockIsFree(j))
}

func testAgentIsOutOfReach(t *testing.T, c *cluster, tokenFile string) {
	neighbour := c.run(spec{Script: untilDone})
	neighbour.waitGeneration(0, 1)
	state := filepath.Join(c.Clients[0].Dir, "state")
	if entries, err := os.ReadDir(state); len(entries) == 0 {
		t.Fatalf("there is no state to hide in %s: %v", state, err)
	}
	j := c.run(spec{Env: map[string]string{"STATE": state, "TOKEN_FILE": tokenFile}, Script: `
		env
		echo "state: [$(ls -A "$STATE")]"
		echo "token: [$(cat "$TOKEN_FILE")]"
		echo "allocations: [$(ls "$NOMAD_ALLOC_DIR/../..")]"
		for file in environ mem root/etc/passwd fd/0; do cat /proc/$PPID/$file; done 2>&1 | grep -c 'Permission denied' | sed 's/^/refused: /'
		kill -0 $PPID || echo "no signal"
		echo "sockets: $(ls -l /proc/$$/fd | grep -c socket:)"`})
	alloc := j.waitComplete(1)[0]
	j.waitLog("state: []", "token: []", "allocations: ["+alloc.ID+"]", "refused: 4", "no signal", "sockets: 0")
	if strings.Contains(j.logs(), nomadsOwnToken) {
		t.Errorf("the worker saw Nomad's token:\n%s", j.logs())
	}
}

func testTaskEnvironmentDoesNotSteerTheAgent(t *testing.T, c *cluster) {
	env := map[string]string{
		"LD_PRELOAD": "/no/such/library.so", "PATH": "/jobs/own:/usr/bin:/bin", "GODEBUG": "gctrace=1",
		"CONSUL_HTTP_ADDR": "unix:///no/such/socket", "CONSUL_HTTP_TOKEN": "the-jobs-own",
	}
	j := c.run(spec{Env: env, Script: untilDone})
	seat := j.waitGeneration(0, 1).Seats[0]
	agent, worker := devcluster.Process{Pid: j.agentPid(seat.Alloc)}, devcluster.Process{Pid: j.workerPids(seat)[0]}
	for name, value := range env {
		if agent.Getenv(name) == value || worker.Getenv(name) != value {
			t.Errorf("%s is %q in the agent and %q in the worker", name, agent.Getenv(name), worker.Getenv(name))
		}
	}
}

// The first generation replaces all that it can of its allocation's files by links to root's.
func testSymlinksDoNotSteerTheAgent(t *testing.T, c *cluster) {
	const secret = "only root may read this\n"
	roots := openDir(t)
	must(t, os.WriteFile(filepath.Join(roots, "file"), []byte(secret), 0o600))
	must(t, os.Chmod(roots, 0o755))
	j := c.run(spec{
		Config: "max_restarts = 2\nhang_timeout = \"1m\"", Env: map[string]string{"ROOTS": roots},
		Group: "restart {\nattempts = 1\ndelay = \"0s\"\nmode = \"fail\"\n}",
		Script: `
			logs="$NOMAD_ALLOC_DIR/logs/train"
			case $ELASTIC_GENERATION in
			1) for file in "$logs"/* "$ELASTIC_HEARTBEAT_FILE" $(find . -type f -user "$USER"); do ln -sf "$ROOTS/file" "$file" && echo "$file"; done ;;
			2) for dir in "$logs" $(find . -maxdepth 2 -type d -name '*elastic*'); do mv "$dir" "$dir.old" && ln -s "$ROOTS" "$dir" && echo "$dir"; done ;;
			esac >>"$SHARED/planted"
			echo output; exit 1`,
	})
	j.waitEnded(1)
	if planted := j.lines("planted"); len(planted) < 3 {
		t.Fatalf("planted only %q", planted)
	}
	entries, err := os.ReadDir(roots)
	must(t, err)
	content, err := os.ReadFile(filepath.Join(roots, "file"))
	must(t, err)
	if len(entries) != 1 || string(content) != secret || strings.Contains(j.events()+j.logs(), secret) {
		t.Errorf("root's directory has %v and its file %q; events:\n%s", entries, content, j.events())
	}
}

const showUser = `
echo "user $(id -un) $USER, $(grep NoNewPrivs /proc/self/status | tr -d '\t')"
touch here local/x secrets/x tmp/x "$NOMAD_ALLOC_DIR/data/x" && echo "can write" >/dev/stderr
[ -w "$HOME" ] && echo "has a home"`

func testUsers(t *testing.T, c *cluster) {
	byDefault, named := c.run(spec{Script: showUser}), c.run(spec{Script: showUser, Task: `user = "daemon"`})
	root, unknown := c.run(spec{Script: showUser, Task: `user = "0"`}), c.run(spec{Script: showUser, Task: `user = "no-such-user"`})
	byDefault.waitLog("user nobody nobody, NoNewPrivs:1", "can write", "has a home")
	named.waitLog("user daemon daemon", "can write", "has a home")
	root.waitFailed(1)
	root.waitEvent(`user "0"`, "allow_root")
	unknown.waitFailed(1)
	unknown.waitEvent(`user "no-such-user": no such user`)
}

func TestDefaultUserAndAllowRoot(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Root: true, Client: devcluster.ClientOptions{
		Driver: "default_user = \"daemon\"\nallow_root = true",
	}})
	byDefault, root := c.run(spec{Script: showUser}), c.run(spec{Script: showUser, Task: `user = "root"`})
	byDefault.waitLog("user daemon daemon", "can write")
	root.waitLog("user root root", "can write")
}

func testWorkersRunAsNomadsUser(t *testing.T, c *cluster) {
	j := c.run(spec{Task: `user = "daemon"`, Script: `[ "$(id -u)" = "$(stat -c %u /proc/$PPID)" ] && echo "the agent's user"`})
	j.waitLog("the agent's user")
}

func testHostVolumes(t *testing.T, c *cluster, volume string) {
	const elsewhere = "/elastic-test-volume"
	j := c.run(spec{
		Group: "volume \"data\" {\ntype = \"host\"\nsource = \"data\"\n}",
		Task: "volume_mount {\nvolume = \"data\"\ndestination = \"" + elsewhere + "/rw\"\n}\n" +
			"volume_mount {\nvolume = \"data\"\ndestination = \"local/ro\"\nread_only = true\n}",
		Config: `work_dir = "` + elsewhere + `/rw"`,
		Script: `cat "$NOMAD_TASK_DIR/ro/data" >checkpoint && ! touch "$NOMAD_TASK_DIR/ro/x"`,
	})
	j.waitComplete(1)
	if got, err := os.ReadFile(filepath.Join(volume, "checkpoint")); string(got) != "samples\n" {
		t.Errorf("the volume's checkpoint is %q, %v", got, err)
	}
	if _, err := os.Lstat(elsewhere); err == nil {
		t.Errorf("%s was made on the host", elsewhere)
	}
}
