package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/host/proc"
)

// Each worker notes whether the framework was imported before its first line, and what the world adds up to.
const warmTorch = `
import os, sys, time
preloaded = "torch" in sys.modules
import torch, torch.distributed as dist
if __name__ == "__main__":
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    loader = torch.utils.data.DataLoader([dist.get_rank() + 1.0], num_workers=1)
    total = next(iter(loader)).float()
    model(total).sum().backward()
    total = total.detach().clone()
    dist.all_reduce(total)
    with open(os.environ["SHARED"] + "/workers", "a") as file:
        file.write(f"{os.getpid()} preloaded={preloaded} sum={total.item():.0f}\n")
    while not os.path.exists(os.environ["SHARED"] + "/done"):
        time.sleep(0.1)
`

// Paddle reads the rank when it is imported, to let only rank 0 log.
const warmPaddle = `
import logging, os, sys, time
preloaded = "paddle" in sys.modules
import paddle, paddle.distributed as dist
dist.init_parallel_env()
assert bool(logging.getLogger("hapi").handlers) == (dist.get_rank() == 0)
total = paddle.to_tensor([dist.get_rank() + 1.0])
dist.all_reduce(total)
with open(os.environ["SHARED"] + "/workers", "a") as file:
    file.write(f"{os.getpid()} preloaded={preloaded} sum={total.item():.0f}\n")
while not os.path.exists(os.environ["SHARED"] + "/done"):
    time.sleep(0.1)
`

// waitingInterpreters returns the pid of each warm member's, by allocation.
func (j *job) waitingInterpreters(members []report.Member) map[string]int {
	j.t.Helper()
	pids := map[string]int{}
	for _, m := range members {
		eventually(j.t, "the next interpreter", func() error {
			below := devcluster.Descendants(j.agentPid(m.Alloc))
			i := slices.IndexFunc(below, func(p devcluster.Process) bool { return proc.IsWaitingInterpreter(p.Pid) })
			if i < 0 {
				return fmt.Errorf("the agent has %v", below)
			}
			pids[m.Alloc] = below[i].Pid
			return nil
		})
	}
	return pids
}

func TestPreloadedWorkersSurviveAKillAndAScaleUp(t *testing.T) {
	t.Parallel()
	for framework, script := range map[string]string{"torch": warmTorch, "paddle": warmPaddle} {
		t.Run(framework, func(t *testing.T) {
			t.Parallel()
			heavy(t)
			j := sharedCluster(t).run(spec{
				Count: 2, Framework: framework, Interpreter: pythonEnv(t, framework), Script: script,
				Config: fmt.Sprintf("preload = [%q]", framework),
			})
			seats := j.waitGeneration(0, 2).Seats
			j.waitLines("workers", 2)
			waiting := j.waitingInterpreters(j.waitWarm(2))
			must(t, syscall.Kill(j.workerPids(seats[1])[0], syscall.SIGKILL))
			recovered := j.waitLines("workers", 4)[2:]
			for _, pid := range waiting {
				if want := fmt.Sprintf("%d preloaded=True sum=3", pid); !slices.Contains(recovered, want) {
					t.Errorf("no %q in %q", want, recovered)
				}
			}
			j.scale(3)
			for _, line := range j.waitLines("workers", 7)[4:] {
				must(t, containsAll(line, "preloaded=True sum=6"))
			}
			j.finish()
			j.waitComplete(3)
			if events := j.events(); strings.Contains(events, "cold") {
				t.Error(events)
			}
		})
	}
}

func TestScaleUpWaitsForTheNewcomerToWarm(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).prepare(spec{Interpreter: plainPython(t), Config: `preload = ["gate"]`, Script: "import gate\ngate.wait_for('done')"})
	must(t, os.WriteFile(filepath.Join(j.Dir, "gate.py"), []byte(`
import os, time
def wait_for(name):
    while not os.path.exists(os.path.join(os.environ["SHARED"], name)):
        time.sleep(0.1)
if os.environ["NOMAD_ALLOC_INDEX"] == "1":
    open(os.environ["SHARED"] + "/importing", "w").write("yes")
    wait_for("imported")
`), 0o644))
	pid := j.register().workerPids(j.waitGeneration(0, 1).Seats...)[0]
	j.scale(2)
	j.waitLines("importing", 1)
	holds(t, "the running worker's life", 4*time.Second, func() error { return syscall.Kill(pid, 0) })
	j.touch("imported")
	j.waitGeneration(1, 2)
	j.finish()
	j.waitComplete(2)
}

func TestFailedPreloadIsReportedAndTheJobRuns(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Interpreter: plainPython(t), Config: `preload = ["no_such_module"]`, Script: `
import os, time
while not os.path.exists(os.environ["SHARED"] + "/done"):
    time.sleep(0.1)
`})
	j.waitEvent("no_such_module is not preloaded", "ModuleNotFoundError")
	j.finish()
	j.waitComplete(1)
}

func TestStartingOverColdCostsNoRestart(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).prepare(spec{Count: 2, Interpreter: plainPython(t), Config: "preload = [\"reader\"]\nmax_restarts = 0", Script: `
import os, socket
class Setup:
    def __init__(self):
        self.peer = socket.socket()
        os.environ["OPTION"] = "set"
setup = Setup()
import reader
assert reader.SAW == "set"`})
	must(t, os.WriteFile(filepath.Join(j.Dir, "reader.py"), []byte("import os\nSAW = os.getenv('OPTION')"), 0o644))
	j.register().waitComplete(2)
	j.waitEvent("asked for a restart", "reader, which is imported after the script has set OPTION")
}
