package e2e

import (
	"archive/zip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"nomad-driver-elastic/internal/dev/devcluster"
)

func runServersAndTrainers(t *testing.T, env map[string]string) *job {
	t.Helper()
	script, err := os.ReadFile(filepath.Join("testdata", "paddle_roles.py"))
	must(t, err)
	return sharedCluster(t).prepareRoles(spec{Framework: "paddle", Interpreter: plainPython(t), Script: string(script), Env: env},
		roleGroup{"pserver", 2, nil}, roleGroup{"trainer", 1, map[string]any{"nproc": 2}}).register()
}

func TestFrameworkTrainersWaitForServersWhichEndWithThem(t *testing.T) {
	t.Parallel()
	for _, gloo := range []string{"0", "1"} {
		t.Run("gloo "+gloo, func(t *testing.T) {
			t.Parallel()
			j := runServersAndTrainers(t, map[string]string{"PADDLE_WITH_GLOO": gloo})
			j.waitLines("servers", 2)
			holds(t, "no trainer before the servers listen", 2*time.Second, func() error {
				if started := j.lines("trainers"); len(started) > 0 {
					return fmt.Errorf("%q started", started)
				}
				return nil
			})
			j.touch("listen")
			j.waitLines("connected", 2)
			servers := j.workerPids(seatsOfRole(j.waitGeneration(0, 3), "pserver")...)
			j.finish()
			j.waitFirstTry(3)
			j.waitGone(servers...)
			must(t, containsAll(j.logFiles("train/serverlog.0", nil), "server 0 starts", "server 1 starts"))
		})
	}
}

func TestFrameworkDeadServerIsAFailure(t *testing.T) {
	t.Parallel()
	j := runServersAndTrainers(t, nil)
	j.touch("listen")
	j.waitLines("connected", 2)
	g := j.waitGeneration(0, 3)
	server := seatsOfRole(g, "pserver")[1]
	must(t, syscall.Kill(j.workerPids(server)[0], syscall.SIGKILL))

	if next := j.waitGeneration(g.Number, 3); next.Restarts != 1 {
		t.Errorf("the dead server cost %d restarts, want 1", next.Restarts)
	}
	j.waitEvent(fmt.Sprintf("rank %d on %s was killed by SIGKILL", g.FirstRank(g.NodeRank(server.Member)), server.Node))
	j.waitLines("connected", 4)
	j.finish()
	j.waitComplete(3)
}

// Paddle's own role maker reads the variables, and would raise on any that is missing or inconsistent.
func TestFrameworkPaddleUnderstandsHeterogeneousStages(t *testing.T) {
	t.Parallel()
	python := pythonEnv(t, "paddle-ps")
	heavy(t)
	j := sharedCluster(t).prepareRoles(spec{Framework: "paddle", Interpreter: python, Script: `
import os, socket, time
from paddle.distributed.fleet import PaddleCloudRoleMaker
role = PaddleCloudRoleMaker(is_collective=False)
role._generate_role()
if role._is_server():
    server = socket.create_server((os.environ["POD_IP"], int(os.environ["PADDLE_PORT"])))
    time.sleep(600)
neighbours = len(role._previous_heter_trainer_endpoints), len(role._next_heter_trainer_endpoints)
with open(os.environ["SHARED"] + "/stages", "a") as file:
    file.write(f"stage {role._get_stage_id()} of {role._get_stage_trainers()}: id {role._role_id()}, neighbours {neighbours}\n")
print("ready")
while role._is_heter_worker() or not os.path.exists(os.environ["SHARED"] + "/done"):
    time.sleep(0.1)`},
		roleGroup{"pserver", 1, nil}, roleGroup{"trainer", 1, nil},
		roleGroup{"heter", 1, map[string]any{"nproc": 2}}, roleGroup{"heter-3", 1, nil}).register()
	want := []string{
		"stage 1 of (1, 2, 1): id 0, neighbours (0, 2)",
		"stage 2 of (1, 2, 1): id 1, neighbours (1, 1)",
		"stage 2 of (1, 2, 1): id 2, neighbours (1, 1)",
		"stage 3 of (1, 2, 1): id 3, neighbours (2, 0)",
	}
	if got := slices.Sorted(slices.Values(j.waitLines("stages", 4))); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	j.finish()
	j.waitFirstTry(4)
	must(t, containsAll(j.logFiles("train/heterlog.1", nil), "ready"))
}

// The 2016 release cannot be installed any more, so a script takes the place of its paddle command.
func TestFrameworkPaddle2016Example(t *testing.T) {
	t.Parallel()
	dir := openDir(t)
	must(t, os.WriteFile(filepath.Join(dir, "corpus"), []byte("from the volume"), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "paddle"), []byte("#!"+plainPython(t)+`
import socket, sys, time
print(open("trainer_config.py").read(), open("data/corpus").read(), *sys.argv[1:], sep="|")
if sys.argv[1] == "pserver":
    server = socket.create_server(("127.0.0.1", int(sys.argv[4].removeprefix("--port="))))
    time.sleep(600)
`), 0o755))
	workspace := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		archive := zip.NewWriter(w)
		header := &zip.FileHeader{Name: "trainer_config.py"}
		header.SetMode(0o644)
		if file, err := archive.CreateHeader(header); err == nil {
			_, _ = file.Write([]byte("from the artifact"))
		}
		_ = archive.Close()
	}))
	defer workspace.Close()

	c := privateCluster(t, devcluster.Options{Root: true, Client: devcluster.ClientOptions{
		Config: fmt.Sprintf("client {\nhost_volume \"data\" { path = %q }\n}", dir),
	}})
	port := c.Clients[0].SparePort
	j := c.example("paddle-2016/job.nomad.hcl", "hosts=1", fmt.Sprintf("port=%d", port),
		"paddle="+filepath.Join(dir, "paddle"), "workspace="+workspace.URL+"/workspace.zip")
	j.waitFirstTry(2)
	line := func(command string, more ...string) string {
		return strings.Join(append([]string{
			"from the artifact", "from the volume", command, "--num_gradient_servers=1", "--nics=lo", fmt.Sprintf("--port=%d", port),
			"--ports_num=2", "--ports_num_for_sparse=2", "--comment=a value with spaces",
		}, more...), "|")
	}
	j.waitLog(line("pserver"), line("train", "--pservers=127.0.0.1", "--trainer_id=0"))
}
