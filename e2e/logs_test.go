package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/base/workerlog"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// crashOnRequest ends generation 1 when the test asks, and lets generation 2 succeed.
const crashOnRequest = `
[ "$ELASTIC_GENERATION" = 1 ] || exit 0
until [ -e "$SHARED/crash" ]; do sleep 0.1; done
echo "out of luck" >&2
exit 3`

// crashAndRecover shows that the rendezvous still runs, and that the cause is not lost with the output.
func crashAndRecover(j *job, members int) {
	j.t.Helper()
	j.touch("crash")
	j.waitEvent("exited 3 in generation 1")
	j.waitComplete(members)
}

func TestWorkerLogsRotate(t *testing.T) {
	t.Parallel()
	const lines = 700_000 // 4.8 MB
	j := sharedCluster(t).run(spec{Config: "log_max_files = 3\nlog_max_size_mb = 1", Script: fmt.Sprint("seq ", lines)})
	j.waitComplete(1)
	var kept []string
	for age := range 3 {
		content := j.logFiles("train/"+workerlog.Rotated("workerlog.0", age), nil)
		heading, rest, _ := strings.Cut(content, "\n")
		if marker, _ := workerlog.ParseMarker(heading); len(content) > 1<<20 || marker != (workerlog.Marker{Generation: 1, Continued: true}) {
			t.Errorf("file %d has %d bytes and begins with %q", age, len(content), heading)
		}
		kept = append(strings.Fields(rest), kept...)
	}
	if j.logFiles("train/workerlog.0.3", nil) != "" {
		t.Error("there is a fourth file")
	}
	if !strings.Contains(j.events(), "Dropped") {
		for i, line := range kept {
			if want := strconv.Itoa(lines - len(kept) + 1 + i); line != want {
				t.Fatalf("line %d is %q, want %s", i, line, want)
			}
		}
	}
	j.waitLog(fmt.Sprintf("[rank 0] %d\n", lines))
}

func TestFloodOfOutputStallsNothing(t *testing.T) {
	t.Parallel()
	heavy(t)
	// The race detector would multiply the agent's memory.
	c := privateCluster(t, devcluster.Options{Tools: shipped, Clients: 2})
	// Short lines, a line without end, and a progress bar.
	j := c.run(spec{Count: 2, Config: "log_max_files = 2\nlog_max_size_mb = 1", Task: "logs {\nmax_files = 2\nmax_file_size = 1\n}", Script: `
flood() { yes | head -c 20000000; head -c 100000000 /dev/zero; yes 50% | tr '\n' '\r' | head -c 20000000; }
if [ "$ELASTIC_GENERATION.$ELASTIC_RANK" = 1.0 ]; then flood; echo > "$SHARED/flooded" yes; exec yes; fi` + crashOnRequest})
	seats := j.waitGeneration(0, 2).Seats
	j.waitLines("flooded", 1)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", j.agentPid(seats[0].Alloc)))
	must(t, err)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	if kB, err := strconv.Atoi(strings.Fields(peak)[0]); err != nil || kB > 80_000 {
		t.Errorf("after 140 MB of output, the agent's memory has peaked at %d kB (%v)", kB, err)
	}
	crashAndRecover(j, 2)
}

func TestBlockedLogReaderStallsNothing(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{})
	j := c.run(spec{Script: `echo >> "$SHARED/started" yes; ` + untilDone + `
[ "$ELASTIC_GENERATION" = 1 ] && seq 1000000
echo >> "$SHARED/printed" yes; until [ -e "$SHARED/crash" ]; do sleep 0.1; done
[ "$ELASTIC_GENERATION" = 2 ]`})
	j.waitLines("started", 1)
	processes := c.Processes()
	reader := slices.IndexFunc(processes, func(p devcluster.Process) bool { return slices.Contains(p.Argv, "logmon") })
	if reader < 0 {
		t.Fatalf("no log reader among %v", processes)
	}
	must(t, syscall.Kill(processes[reader].Pid, syscall.SIGSTOP))
	j.finish()
	j.waitLines("printed", 1)
	j.waitEvent("lines of output for the task's stdout")
	eventually(t, "the worker's own log to be whole", func() error {
		if log := j.logFiles("train/workerlog.0", nil); !strings.HasSuffix(log, "\n1000000\n") {
			return fmt.Errorf("it has %d bytes", len(log))
		}
		return nil
	})
	j.touch("crash")
	j.waitLines("printed", 2)
	j.waitEvent("exited 1 in generation 1: 1000000")
	must(t, syscall.Kill(processes[reader].Pid, syscall.SIGCONT))
	j.waitComplete(1)
}

func TestFullDiskStallsNothing(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Root: true})
	client := c.Clients[0]
	// The mount is in the client's own namespace, and goes with it.
	allocs := filepath.Dir(client.AllocDir("any"))
	mount, err := client.Machine.Start(devcluster.Command{
		Argv: []string{"/bin/sh", "-c", `"$0" -t tmpfs -o size=8m,mode=711 tmpfs "$1"; sleep 3600`, needProgram(t, "mount"), allocs},
		Log:  filepath.Join(client.Dir, "mount.log"),
	})
	must(t, err)
	eventually(t, "a small disk", func() error {
		mounts, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mounts", client.Pid()))
		if !strings.Contains(string(mounts), allocs+" tmpfs") {
			return fmt.Errorf("mount said: %s", devcluster.Tail(mount.Log))
		}
		return nil
	})
	j := c.run(spec{Count: 2, Script: `echo >> "$SHARED/started" yes; ` + untilDone + `
head -c 9000000 /dev/zero > local/filler; seq 100000; touch "$ELASTIC_HEARTBEAT_FILE" || exit 9` + crashOnRequest})
	j.waitLines("started", 2)
	j.finish()
	j.waitEvent("lines of output for workerlog.0", "no space left on device")
	crashAndRecover(j, 2)
	must(t, containsAll(j.events(), "out of luck"))
}
