//go:build gpu

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/dev/devcluster"
)

// TestRealGPU needs an NVIDIA GPU and its driver, but no CUDA toolkit. make test-gpu runs it.
func TestRealGPU(t *testing.T) {
	listed := mustSucceed(t, exec.Command("nvidia-smi", "--list-gpus"))
	script, err := os.ReadFile(filepath.Join("testdata", "cuda_worker.py"))
	must(t, err)
	c := privateCluster(t, devcluster.Options{Root: os.Geteuid() == 0})
	eventually(t, "a GPU's stats", func() error {
		return containsAll(c.cli("nomad", "node", "status", "-stats", c.Clients[0].NodeID), "nvidia/gpu/", "MiB")
	})

	worker := spec{Interpreter: plainPython(t), Script: string(script)}
	without := c.run(worker)
	without.waitComplete(1)
	without.waitLog("no CUDA device")

	worker.Task = wantDevices("nvidia/gpu", 1, "")
	with := c.run(worker)
	with.waitComplete(1)
	with.waitLog("the kernel computed 42 on 1 device")
	if uuid := with.lines("seen")[0]; !strings.Contains(listed, uuid) {
		t.Fatalf("the worker had %s, and nvidia-smi lists:\n%s", uuid, listed)
	}

	trained := trainsThroughAWarmRestart(t, c, needProgram(t, os.Getenv("GPU_PYTHON")), "nvidia/gpu", "/dev/nvidia")
	must(t, containsAll(trained.lines("trained")[1], "on cuda:0"))

	keepsTheStateOfOneWorker(c, spec{
		Interpreter: os.Getenv("GPU_PYTHON"), Task: "resources {\nmemory = 8192\ndevice \"nvidia/gpu\" { count = 1 }\n}",
	})
}
