package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/toolchain"
)

// TestRelease builds one release, with a version that the clone's own build does not have.
func TestRelease(t *testing.T) {
	t.Parallel()
	const version = "9.8.7"
	dpkg := needProgram(t, "dpkg")
	dist, root := openDir(t), openDir(t)
	mustSucceed(t, exec.Command("make", "-C", repo, "dist", "VERSION="+version, "ARCHES="+runtime.GOARCH, "DIST="+dist))
	archive := fmt.Sprintf("nomad-driver-elastic_%s_linux_%s", version, runtime.GOARCH)

	check := exec.Command("sha256sum", "--check", "nomad-driver-elastic_"+version+"_SHA256SUMS")
	check.Dir = dist
	must(t, containsAll(mustSucceed(t, check), archive+".tar.gz: OK", ".deb: OK", ".rpm: OK"))
	must(t, containsAll(mustSucceed(t, exec.Command("tar", "-tf", filepath.Join(dist, archive+".tar.gz"))),
		archive+"/elastic\n", archive+"/plugins/nomad-driver-elastic\n", archive+"/plugins/nomad-device-elastic\n", archive+"/LICENSE\n"))

	database := filepath.Join(root, "var/lib/dpkg")
	must(t, os.MkdirAll(filepath.Join(database, "updates"), 0o755))
	must(t, os.WriteFile(filepath.Join(database, "status"), nil, 0o644))
	install := exec.Command(dpkg, "--root", root, "--log", filepath.Join(root, "dpkg.log"), "--force-not-root", "--force-bad-path",
		"--install", filepath.Join(dist, fmt.Sprintf("nomad-driver-elastic_%s_%s.deb", version, runtime.GOARCH)))
	mustSucceed(t, install)
	installed := tools
	installed.Plugins = filepath.Join(root, "opt/nomad/data/plugins")

	t.Run("the deb runs the example", func(t *testing.T) {
		python := pythonEnv(t, "torch")
		heavy(t)
		c := privateCluster(t, devcluster.Options{Tools: installed})
		c.waitDriverVersion(version)
		checkpoints := openDir(t)
		parsed, err := devcluster.ParseJob(c.Tools.Nomad, "example/pytorch/batch.nomad.hcl", filepath.Join(root, "usr/share/nomad-driver-elastic"),
			"python="+python, "checkpoints="+checkpoints, "steps=20", "preload=[]")
		must(t, err)
		j := c.newJob(parsed, checkpoints).register()
		j.waitComplete(2)
		j.waitLog("on 2 workers", "finished at step 20")
		must(t, containsAll(mustSucceed(t, exec.Command(filepath.Join(root, "usr/bin/elastic"), "--version")), version))
	})

	t.Run("an upgrade leaves workers alone", func(t *testing.T) {
		c := privateCluster(t, devcluster.Options{})
		j := c.run(spec{Count: 2, Script: `until [ -e "$SHARED/done" ]; do sleep 0.2; done; echo "rank $ELASTIC_RANK is done"`})
		before := j.waitGeneration(0, 2)
		pids := j.workerPids(before.Seats...)

		for _, plugin := range []string{toolchain.DriverPlugin, toolchain.DevicePlugin} {
			mustSucceed(t, exec.Command("install", filepath.Join(installed.Plugins, plugin), c.PluginDir()))
		}

		must(t, c.Clients[0].Restart(t.Context()))
		c.waitDriverVersion(version)
		if after := j.waitGeneration(0, 2); after.Number != before.Number || !slices.Equal(j.workerPids(after.Seats...), pids) {
			t.Fatalf("generation %d with pids %v became %d with %v", before.Number, pids, after.Number, j.workerPids(after.Seats...))
		}

		// The old agents, whose binary is gone, must still start workers, and beside a new agent.
		j.scale(3)
		j.workerPids(j.waitGeneration(before.Number, 3).Seats...)
		j.finish()
		j.waitComplete(3)
		j.waitLog("rank 0 is done", "rank 1 is done", "rank 2 is done")
	})
}

func (c *cluster) waitDriverVersion(want string) {
	c.t.Helper()
	eventually(c.t, "driver version "+want, func() error {
		node, _, err := c.Nomad.Nodes().Info(c.Clients[0].NodeID, nil)
		if err == nil && node.Attributes["driver.elastic.version"] != want {
			err = fmt.Errorf("it is %q", node.Attributes["driver.elastic.version"])
		}
		return err
	})
}

func TestMakeInstall(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	// The suite has built already, and other tests are using the result.
	settings := []string{"-C", repo, "--assume-old=build", "DESTDIR=" + root, "PREFIX=/usr"}
	programs := []string{"usr/bin/elastic", "opt/nomad/data/plugins/nomad-driver-elastic", "opt/nomad/data/plugins/nomad-device-elastic"}

	mustSucceed(t, exec.Command("make", append(settings, "install")...))
	for _, program := range programs {
		_, err := exec.LookPath(filepath.Join(root, program))
		must(t, err)
	}
	must(t, containsAll(mustSucceed(t, exec.Command(filepath.Join(root, programs[0]), "--help")), "Usage:"))

	mustSucceed(t, exec.Command("make", append(settings, "uninstall")...))
	for _, program := range programs {
		if _, err := os.Stat(filepath.Join(root, program)); err == nil {
			t.Errorf("%s is still there", program)
		}
	}
}
