package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"nomad-driver-elastic/internal/dev/devcluster"
)

// trainsThroughAWarmRestart is the heart of make test-gpu. nodes is how the paths of the device's files begin.
func trainsThroughAWarmRestart(t *testing.T, c *cluster, python, device, nodes string) *job {
	script, err := os.ReadFile(filepath.Join("testdata", "device_training.py"))
	must(t, err)
	j := c.run(spec{
		Framework: "torch", Interpreter: python, Script: string(script), Config: `preload = ["auto"]`,
		Task: fmt.Sprintf("resources {\nmemory = 8192\ndevice %q { count = 1 }\n}", device),
	})
	held := func(pid int) []string {
		process, err := procfs.NewProc(pid)
		must(t, err)
		files, err := process.FileDescriptorTargets()
		must(t, err)
		return slices.DeleteFunc(files, func(path string) bool { return !strings.HasPrefix(path, nodes) })
	}
	seat := j.waitGeneration(0, 1).Seats[0]
	for round := range 2 {
		line := j.waitLines("trained", round+1)[round]
		worker := j.workerPids(seat)[0]
		must(t, containsAll(line, fmt.Sprintf("from step %d, the loss fell", 100*round)))
		waiting := j.waitingInterpreters(j.waitWarm(1))[seat.Alloc]
		if len(held(worker)) == 0 || len(held(waiting)) > 0 {
			t.Fatalf("the worker holds %q, and the waiting interpreter %q", held(worker), held(waiting))
		}
		if round == 0 {
			must(t, syscall.Kill(worker, syscall.SIGKILL))
			j.waitLines("trained", 2)
			if next := j.workerPids(seat)[0]; next != waiting {
				t.Fatalf("the next worker is process %d, and the warm one was %d", next, waiting)
			}
		}
	}
	j.finish()
	j.waitComplete(1)
	return j
}

// oneDevice is a cluster with one device, whose node and whose firmware's mount only root could otherwise use.
func oneDevice(t *testing.T) (c *cluster, dir string) {
	needRoot(t)
	dir = openDir(t)
	makeDeviceNode(t, filepath.Join(dir, "tpu0"), npuMinors["2"])
	must(t, os.Chmod(filepath.Join(dir, "tpu0"), 0o600))
	const only = `{"cdiVersion": "0.5.0", "kind": "example.com/tpu", "devices": [{"name": "0", "containerEdits": {
		"env": ["STAND_IN=DIR/tpu0"], "deviceNodes": [{"path": "DIR/tpu0"}],
		"mounts": [{"hostPath": "DIR/firmware", "containerPath": "DIR/mounted", "options": ["ro", "bind"]}]}}]}`
	for name, content := range map[string]string{"tpu.json": strings.ReplaceAll(only, "DIR", dir), "firmware": "v7", "mounted": ""} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	c = privateCluster(t, devcluster.Options{Root: true, Client: devcluster.ClientOptions{
		Device: fmt.Sprintf("nvidia = false\ncdi_dirs = [%q]", dir),
	}})
	c.waitDevices(1)
	return c, dir
}

// This keeps the test for real GPUs in working order.
func TestTrainingOnAStandInDevice(t *testing.T) {
	t.Parallel()
	heavy(t)
	c, dir := oneDevice(t)
	trainsThroughAWarmRestart(t, c, pythonEnv(t, "torch"), "example/tpu", filepath.Join(dir, "tpu"))
}

func TestDevicesOutlastAClientRestart(t *testing.T) {
	t.Parallel()
	c, dir := oneDevice(t)
	j := c.run(spec{Task: wantDevices("example/tpu", 1, ""), Script: fmt.Sprintf(
		`echo "$(cat %s/mounted) $( (: < "$STAND_IN") 2>&1 && echo opened)" >> "$SHARED/seen"; `, dir) + untilDone})
	j.waitLines("seen", 1)
	alloc := j.runningAlloc().ID
	must(t, c.Clients[0].Restart(t.Context()))
	eventually(t, "a restart in place", func() error { return c.command("nomad", "alloc", "restart", alloc).Run() })
	if seen := j.waitLines("seen", 2); seen[0] != "v7 opened" || seen[1] != seen[0] {
		t.Errorf("before and after, the worker had %q", seen)
	}
}

// The kernel module's files are made up. DeepSpeed's own function reads the list.
func TestTwoMembersShareAHostsGPUs(t *testing.T) {
	t.Parallel()
	heavy(t)
	needRoot(t)
	procDriver := openDir(t)
	for minor, uuid := range []string{"GPU-aa", "GPU-bb"} {
		dir := filepath.Join(procDriver, "nvidia", "gpus", fmt.Sprintf("0000:0%d:00.0", minor))
		must(t, os.MkdirAll(dir, 0o755))
		must(t, os.WriteFile(filepath.Join(dir, "information"), fmt.Appendf(nil, "GPU UUID: %s\nDevice Minor: %d\n", uuid, minor), 0o644))
	}
	c := privateCluster(t, devcluster.Options{Tools: withHashiCorpsPlugin(t), Root: true})
	_, err := c.Clients[0].Machine.Start(devcluster.Command{
		Argv: []string{"/bin/sh", "-c", `mount --bind "$0" /proc/driver && touch "$0/mounted" && exec sleep 3600`, procDriver},
		Env:  os.Environ(), Log: filepath.Join(procDriver, "log"),
	})
	must(t, err)
	eventually(t, "the mount", func() error { _, err := os.Stat(filepath.Join(procDriver, "mounted")); return err })
	c.waitDevices(4)

	j := c.run(spec{Count: 2, Framework: "torch", Interpreter: pythonEnv(t, "deepspeed"),
		Task: "resources {\nmemory = 2048\ndevice \"nvidia/gpu/whole\" { count = 1 }\n}", Script: `
import os
from deepspeed.accelerator.cuda_accelerator import CUDA_Accelerator
names = "NVIDIA_VISIBLE_DEVICES", "NCCL_SOCKET_IFNAME", "NCCL_HOSTID"
with open(os.environ["SHARED"] + "/seen", "a") as seen:
    print(*map(os.getenv, names), CUDA_Accelerator._get_nvml_gpu_id(None, 0), file=seen)`})
	j.waitComplete(2)
	seen := slices.Sorted(slices.Values(j.lines("seen")))
	first, second := strings.Fields(seen[0]), strings.Fields(seen[1])
	if first[0] != "GPU-aa" || second[0] != "GPU-bb" || first[1] != "=lo" || first[2] == second[2] || first[3]+second[3] != "00" {
		t.Errorf("the members had %q", seen)
	}
}
