package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/cli/report"
)

// waitWarm waits until every member would start warm, and returns them.
func (j *job) waitWarm(count int) (members []report.Member) {
	j.t.Helper()
	eventually(j.t, "warm members", func() error {
		members = j.status().Members
		for _, m := range members {
			if m.Preload == nil || m.Preload.Next != "warm" {
				err := fmt.Errorf("%s has %+v", m.Alloc, m.Preload)
				if m.Preload != nil && m.Preload.Reason != "" {
					return hopeless{err}
				}
				return err
			}
		}
		if len(members) != count {
			return fmt.Errorf("there are %d", len(members))
		}
		return nil
	})
	return members
}

// wantStartedWarm is for a generation whose workers have all got past their imports.
func (j *job) wantStartedWarm() {
	j.t.Helper()
	for _, m := range j.status().Members {
		if m.Preload == nil || m.Preload.Started != "warm" || m.Preload.Reason != "" {
			j.t.Errorf("%s started with %+v", m.Alloc, m.Preload)
		}
	}
}

// countsImports notes the libraries' modules that its imports had to load.
const countsImports = `
import os, sys, time
before = set(sys.modules)
%s
loaded = [name for name in set(sys.modules) - before if name.partition(".")[0] not in sys.stdlib_module_names]
with open(os.environ["SHARED"] + "/loaded", "a") as file:
    file.write(f"{os.environ['ELASTIC_GENERATION']} {sorted(loaded)[:20]}\n")
while not os.path.exists(os.environ["SHARED"] + "/done"):
    time.sleep(0.1)
`

func TestEveryEnvironmentStartsWarm(t *testing.T) {
	t.Parallel()
	type opening struct{ framework, preload, imports string }
	openings := map[string][]opening{
		"torch":       {{"torch", "auto", "import torch.distributed as dist\nfrom torch.nn.parallel import DistributedDataParallel"}},
		"accelerate":  {{"torch", "accelerate", "import torch\nfrom accelerate import Accelerator"}},
		"deepspeed":   {{"torch", "auto", "import deepspeed\nimport torch"}},
		"lightning":   {{"torch", "auto", "import lightning as L\nimport torch"}, {"torch", "torch", "import torch, tqdm"}},
		"huggingface": {{"torch", "auto", "import transformers\ntransformers.Trainer, transformers.AutoModel"}},
		"paddle":      {{"paddle", "auto", "import paddle\nfrom paddle.distributed import fleet"}},
		"paddle-ps":   {{"paddle", "paddle", "import paddle\nfrom paddle.distributed import fleet"}},
		"jax":         {{"jax", "auto", "import jax\nimport jax.numpy as jnp"}},
		"tensorflow":  {{"tensorflow", "auto", "import os\nos.environ['TF_CPP_MIN_LOG_LEVEL'] = '2'\nimport tensorflow as tf"}},
		"di-engine":   {{"di-engine", "auto", "from ding.framework import Parallel, task"}},
	}
	pins, err := filepath.Glob(filepath.Join(repo, "scripts", "envs", "*.in"))
	must(t, err)
	for _, pin := range pins {
		env := strings.TrimSuffix(filepath.Base(pin), ".in")
		// torchft is a peer in the benchmark, and never runs under this driver.
		if len(openings[env]) == 0 && env != "torchft" {
			t.Errorf("no script for the environment %s", env)
		}
		for _, o := range openings[env] {
			t.Run(env+"-"+o.preload, func(t *testing.T) {
				t.Parallel()
				python := pythonEnv(t, env)
				heavy(t)
				j := sharedCluster(t).run(spec{
					Framework: o.framework, Interpreter: python, Script: fmt.Sprintf(countsImports, o.imports), Config: fmt.Sprintf("preload = [%q]", o.preload),
				})
				seats := j.waitGeneration(0, 1).Seats
				j.waitLines("loaded", 1)
				j.waitWarm(1)
				must(t, syscall.Kill(j.workerPids(seats...)[0], syscall.SIGKILL))
				if got := j.waitLines("loaded", 2)[1]; got != "2 []" {
					t.Errorf("the second generation had to load: %s", got)
				}
				j.wantStartedWarm()
				j.finish()
				j.waitComplete(1)
			})
		}
	}
}

func TestVariableSetAfterImportingTorchHoldsInEveryGeneration(t *testing.T) {
	t.Parallel()
	python := pythonEnv(t, "torch")
	heavy(t)
	j := sharedCluster(t).run(spec{Framework: "torch", Interpreter: python, Config: `preload = ["torch"]`, Script: `
import os, sys, time
preloaded = "torch" in sys.modules
import torch
os.environ["TORCH_COMPILE_DISABLE"] = "1"
torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
with open(os.environ["SHARED"] + "/seen", "a") as file:
    file.write(f"preloaded={preloaded} disabled={torch._dynamo.config.disable}\n")
time.sleep(600)`})
	for generation := range 2 {
		seats := j.waitGeneration(uint64(generation), 1).Seats
		j.waitLines("seen", generation+1)
		j.waitWarm(1)
		must(t, syscall.Kill(j.workerPids(seats...)[0], syscall.SIGKILL))
	}
	if seen := j.waitLines("seen", 3); !slices.Equal(slices.Compact(seen[1:]), []string{"preloaded=True disabled=True"}) {
		t.Errorf("the generations saw %q", seen)
	}
}

// fleet.init makes several Gloo groups in a row, which goes wrong if the store answers too fast.
func TestPreloadedPaddleFleetStartsEveryTime(t *testing.T) {
	t.Parallel()
	const generations = 8
	python := pythonEnv(t, "paddle")
	heavy(t)
	j := sharedCluster(t).run(spec{Count: 2, Framework: "paddle", Interpreter: python, Config: "preload = [\"paddle\"]\nmax_restarts = 20\nban_after = 0", Script: `
import os, time
import paddle
from paddle.distributed import fleet
fleet.init(is_collective=True)
total = paddle.to_tensor([1.0])
paddle.distributed.all_reduce(total)
with open(os.environ["SHARED"] + "/met", "a") as file:
    file.write(f"{os.environ['ELASTIC_GENERATION']} {total.item()}\n")
time.sleep(600)`})
	for number := 1; number <= generations; number++ {
		want := fmt.Sprint(number, " 2.0")
		if met := j.waitLines("met", 2*number)[2*number-2:]; !slices.Equal(met, []string{want, want}) {
			t.Fatalf("generation %d gave %q", number, met)
		}
		if number < generations {
			j.waitWarm(2)
			must(t, syscall.Kill(j.workerPids(j.waitGeneration(0, 2).Seats[number%2])[0], syscall.SIGKILL))
		}
	}
	j.wantStartedWarm()
}

func TestStatusAndRunSayWhyAMemberIsCold(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).launched(map[string]string{
		"ranked.py": "import os\nRANK = os.environ['RANK']\n",
		"train.py":  "import os, time\nimport ranked\nwhile not os.path.exists(os.environ['DONE']):\n    time.sleep(0.1)\n",
	})
	run := j.launch("--nnodes", "2", "--preload", "ranked", "--file", "ranked.py", "--env", "DONE="+filepath.Join(j.Dir, "done"), "train.py").start()
	const why = "ranked reads RANK when it is imported"
	run.shows("The next start on every member is cold: " + why)
	j.c.elastic("status", j.ID).prints("NEXT START", "Not warm on every member: "+why)
	must(t, os.WriteFile(filepath.Join(j.Dir, "done"), nil, 0o644))
	run.exits(0)
}
