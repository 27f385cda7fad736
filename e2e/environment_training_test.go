package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/testimage"
)

// trainsFromAProject runs the PyTorch example by one command, with flags that bring its environment.
func trainsFromAProject(t *testing.T, files map[string]string, flags ...string) {
	checkpoints := openDir(t)
	// A second client, or the race detector, would double the time of unpacking a gigabyte.
	c := privateCluster(t, devcluster.Options{Tools: shipped, Root: true, Client: devcluster.ClientOptions{
		Config: fmt.Sprintf("client {\nhost_volume \"checkpoints\" { path = %q }\n}", checkpoints),
		Env:    []string{"PATH=" + filepath.Dir(plainPython(t)) + ":/usr/sbin:/bin"}, Driver: fmt.Sprintf("uv = %q", uvPath(t)),
	}})
	example, err := os.ReadFile(filepath.Join(repo, "example", "pytorch", "train.py"))
	must(t, err)
	files["lab/__init__.py"], files["lab/loop.py"] = "", string(example)
	files["train.py"] = "import os, torch\nfrom lab import loop\nloop.main()\nos.makedirs('runs', exist_ok=True)\ntorch.save(1, 'runs/model.pt')\n"
	launch := func(flags ...string) (*job, *invocation) {
		j := c.launched(files)
		args := append([]string{"run", "--name", j.ID, "--volume", "checkpoints:/checkpoints"}, flags...)
		return j, c.elastic(append(args, "train.py", "--checkpoints", "/checkpoints")...).from(j.Dir)
	}
	_, bare := launch("--max-restarts", "0")
	bare.exits(1).shows("No module named 'torch'")

	j, command := launch(append(flags, "--nnodes", "1:2", "--preload", "torch", "--output", "runs")...)
	command.start()
	trains := func(after uint64, members int) run.Generation {
		g := j.waitGeneration(after, members)
		eventually(t, "a step", func() error {
			select {
			case <-command.done:
				return hopeless{errors.New(command.String())}
			default:
			}
			return containsAll(c.elastic("logs", "--generation", fmt.Sprint(g.Number), j.ID).prints(), "loss", fmt.Sprintf("on %d workers", members))
		})
		return g
	}
	command.shows("Submitted job")
	g := trains(0, 2)
	for _, members := range []int{1, 2} {
		c.elastic("scale", j.ID, fmt.Sprint(members)).exits(0)
		g = trains(g.Number, members)
	}
	j.waitWarm(2)
	must(t, syscall.Kill(j.workerPids(g.Seats[1])[0], syscall.SIGKILL))
	trains(g.Number, 2)
	j.wantStartedWarm()
	must(t, os.WriteFile(filepath.Join(checkpoints, "FINISH"), nil, 0o644))
	if output := command.prints("finished at step"); strings.Count(output, "starting at step 0") != 1 {
		t.Errorf("the training started over:\n%s", output)
	}
	_, err = os.Stat(filepath.Join(j.Dir, "runs", "model.pt"))
	must(t, err)
}

func TestRunTrainsInAnImage(t *testing.T) {
	t.Parallel()
	needRoot(t)
	heavy(t)
	image, _, err := testimage.Python(t.Context(), pythonEnv(t, "torch"), t.TempDir())
	must(t, err)
	trainsFromAProject(t, map[string]string{}, "--image", startRegistry(t, "").push("torch:cpu", image))
}

// The wheels are the pinned PyTorch, packed again, since PyPI has only the build with gigabytes of CUDA.
func TestRunTrainsWithRequirements(t *testing.T) {
	t.Parallel()
	needRoot(t)
	heavy(t)
	wheels, torch := t.TempDir(), pythonEnv(t, "torch")
	must(t, testimage.Wheels(t.Context(), torch, "torch", wheels))
	must(t, testimage.Wheels(t.Context(), pythonEnv(t, "jax"), "numpy", wheels))
	// Both are of the version that the wheels are for, and have no torch.
	python := filepath.Join(repo, ".tools", "python", "base", "bin", "python")
	if _, err := os.Stat(python); err != nil {
		python, err = filepath.EvalSymlinks(torch)
		must(t, err)
	}
	requirements := fmt.Sprintf("--no-index\n--find-links %s\ntorch>=2\nnumpy\n", serveWheels(t, wheels))
	trainsFromAProject(t, map[string]string{"requirements.txt": requirements}, "--python", python, "--requirements", "requirements.txt")
}
