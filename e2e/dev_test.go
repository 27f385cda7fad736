package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/dev/devcluster"
)

// installedDev prepares elastic dev as a user who is not root would run it outside a clone. Its temporary files go to tmp.
func installedDev(t *testing.T) (cmd *exec.Cmd, tmp string) {
	home, tmp := openDir(t), openDir(t)
	must(t, devcluster.InstallPlugins(tools.Plugins, filepath.Join(home, "plugins")))
	for _, program := range []string{filepath.Join(repo, "bin", "elastic"), tools.Nomad, tools.Consul} {
		must(t, devcluster.InstallProgram(program, home))
	}
	cmd = exec.Command(filepath.Join(home, "elastic"), "dev", "--clients", "1")
	cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "TMPDIR=" + tmp, "PATH=" + home + ":/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd, tmp
}

func TestDevLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	for name, sig := range map[string]syscall.Signal{"ctrl-c": syscall.SIGINT, "kill": syscall.SIGKILL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd, tmp := installedDev(t)
			output, err := os.Create(filepath.Join(t.TempDir(), "output"))
			must(t, err)
			cmd.Stdout, cmd.Stderr = output, output
			must(t, cmd.Start())
			t.Cleanup(func() { _ = cmd.Process.Signal(syscall.SIGINT); _ = cmd.Wait(); _ = output.Close() })
			var printed string
			eventually(t, "the cluster", func() error {
				printed = devcluster.Tail(output.Name())
				if !devcluster.Alive(cmd.Process.Pid) {
					return hopeless{errors.New(printed)}
				}
				return containsAll(printed, "NOMAD_ADDR=", "CONSUL_HTTP_ADDR=", "Ready")
			})

			client, err := nomad.NewClient(&nomad.Config{Address: regexp.MustCompile(`NOMAD_ADDR='(.*)'`).FindStringSubmatch(printed)[1]})
			must(t, err)
			// This worker will not go when it is asked to.
			j := sharedCluster(t).prepare(spec{Task: `kill_timeout = "5m"`, Config: `stop_grace = "5m"`,
				Script: `trap '' TERM; (setsid sleep 1000 &); id -u >> "$SHARED/uid"; ` + untilDone})
			_, _, err = client.Jobs().Register(j.Spec, nil)
			must(t, err)
			if uid := j.waitLines("uid", 1)[0]; uid == "0" {
				t.Error("the worker is root")
			}
			processes := devcluster.Descendants(cmd.Process.Pid)
			if !slices.ContainsFunc(processes, func(p devcluster.Process) bool { return p.AgentOf() != "" }) {
				t.Fatalf("no agent among %v", processes)
			}

			// A terminal signals the whole process group.
			must(t, syscall.Kill(-cmd.Process.Pid, sig))
			err = cmd.Wait()
			for _, process := range processes {
				if sig == syscall.SIGINT && devcluster.Alive(process.Pid) {
					t.Errorf("%v outlived elastic dev", process)
				}
				j.waitGone(process.Pid)
			}
			if left, _ := os.ReadDir(tmp); sig == syscall.SIGINT && (err != nil || len(left) > 0) {
				t.Errorf("it ended with %v and left %v:\n%s", err, left, devcluster.Tail(output.Name()))
			}
		})
	}
}
