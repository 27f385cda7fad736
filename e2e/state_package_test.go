package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestStateWheelWorksUnderTorchrun(t *testing.T) {
	t.Parallel()
	heavy(t)
	python, dir := pythonEnv(t, "torch"), t.TempDir()
	source := filepath.Join(dir, "source")
	must(t, os.CopyFS(source, os.DirFS(filepath.Join(repo, "python"))))
	build := exec.Command(python, "-c", "from setuptools import build_meta; build_meta.build_wheel('..')")
	build.Dir = source
	mustSucceed(t, build)
	wheels, err := filepath.Glob(filepath.Join(dir, "nomad_elastic-*-py3-none-any.whl"))
	if err != nil || len(wheels) != 1 {
		t.Fatalf("the wheels are %q (%v)", wheels, err)
	}

	check := exec.Command(python, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2",
		"testdata/state_package.py", dir, filepath.Join(repo, "internal", "agent", "state", "copies", "testdata", "format-1"))
	check.Env = append(os.Environ(), "PYTHONPATH="+wheels[0], "GLOO_SOCKET_IFNAME=lo")
	if output := mustSucceed(t, check); strings.Count(output, "all hold") != 2 {
		t.Errorf("the checks printed:\n%s", output)
	}
}
