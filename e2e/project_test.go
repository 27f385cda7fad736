package e2e

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/dev/devcluster"
)

func TestRunShipsAProjectAsItIsMeant(t *testing.T) {
	t.Parallel()
	const secret = "hunter2-in-an-ignored-file"
	files := map[string]string{
		"train.py": "import helper\nprint(helper.WORD)", "helper.py": "WORD = 'beside it'", ".gitignore": "secrets.yaml\r\n", "secrets.yaml": secret,
		"lab/__init__.py": "", "lab/__main__.py": "from .nets.small import WORD\nprint(WORD)", "lab/nets/small.py": "WORD = 'relative'",
		"detector/train.py": "import os\nos.mkdir(os.path.dirname(__file__) + '/runs')\nprint('made runs')",
		"list.py":           "import glob\nprint(sorted(glob.glob('*.*')))",
	}
	// As root, Nomad's own directories are closed to the workers.
	c := privateCluster(t, devcluster.Options{Root: true})
	for args, want := range map[string][]string{
		"train.py":          {"beside it", "in the job: train.py, helper.py."},
		"-m lab":            {"relative", "lab/ (3 files)"},
		"detector/train.py": {"made runs"},
		"--file . list.py":  {"['helper.py', 'list.py', 'train.py']", "Left out, as git ignores them: secrets.yaml."},
	} {
		j := c.launched(files)
		j.launch(strings.Fields(args)...).exits(0).shows(want...)
		if strings.Contains(c.cli("nomad", "job", "inspect", j.ID), secret) {
			t.Errorf("%s: the ignored file is in the job", args)
		}
	}
}

func TestLargeProjectGoesThroughARegistry(t *testing.T) {
	t.Parallel()
	c, weights := sharedCluster(t), make([]byte, 3<<20)
	rand.Read(weights)
	j := c.launched(map[string]string{"train.py": digestsItself, "data/weights": string(weights), "data/text": strings.Repeat("compresses well\n", 1<<18)})
	digest := fmt.Sprintf("file %x", sha256.Sum256(weights))
	j.launch("--file", "data/text", "train.py").exits(0).shows("Sent 4.0 MiB in the job")
	j.launch("--file", "data", "train.py").with("ELASTIC_REGISTRY=").refuses("data/weights (3.0 MiB)", ".gitignore", "--volume", "--registry")

	r := startRegistry(t, "open sesame")
	launch := func() *invocation {
		return j.launch("--send-login", "--file", "data", "train.py").with("ELASTIC_REGISTRY="+r.Address+"/team/projects", "DOCKER_CONFIG="+j.Dir)
	}
	must(t, os.WriteFile(filepath.Join(j.Dir, "config.json"), []byte(r.DockerConfig("wrong")), 0o600))
	launch().refuses("the registry refused the login", "docker login "+r.Address)
	must(t, os.WriteFile(filepath.Join(j.Dir, "config.json"), []byte(r.DockerConfig("open sesame")), 0o600))
	launch().exits(0).shows(digest, "Sent 7.0 MiB to "+r.Address+"/team/projects")
	launch().exits(0).shows(digest, "which has them already")
	j.touch("data/new")
	launch().exits(0).shows(digest, "Sent 7.0 MiB to ")
}

func TestSecretsStayOutOfTheJobspec(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	const token, key = `t0ken "a" 'b' \n \ # $HOME ${NOMAD_JOB_ID} {{ x }} <&> é😀 `, "line one\n\tline two"
	j := c.launched(map[string]string{
		"train.py": "import os, time\nprint(*(os.environ[name].encode().hex() + '.' for name in ('HF_TOKEN', 'KEY')))\ntime.sleep(600)", "key.pem": key + "\n",
	})
	j.launch("--secret", "NOT_SET_HERE", "train.py").refuses("NOT_SET_HERE", "not set")
	j.launch("--detach", "--secret", "HF_TOKEN", "--secret", "KEY=@key.pem", "train.py").with("HF_TOKEN=" + token).exits(0)
	j.waitLog(fmt.Sprintf("%x. %x.", token, key))
	if stored := c.cli("nomad", "job", "inspect", j.ID); strings.Contains(stored, "t0ken") {
		t.Errorf("the secret is in the job:\n%s", stored)
	}
	c.elastic("stop", j.ID).prints("has stopped")
	if left, _, err := c.Nomad.Variables().PrefixList("nomad/jobs/"+j.ID, nil); err != nil || len(left) > 0 {
		t.Errorf("after the stop Nomad has %v, %v", left, err)
	}
}

func TestOutputsComeHome(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	j := c.launched(map[string]string{"train.py": `import os, sys
os.makedirs("runs/ranks", exist_ok=True)
open("runs/ranks/" + os.environ["RANK"], "w").write("saved")
open("model.pt", "w").write("weights")
sys.exit(int(sys.argv[1]))`})
	has := func(path, want string) {
		t.Helper()
		if got := j.lines(path); len(got) != 1 || got[0] != want {
			t.Errorf("%s has %q", path, got)
		}
	}
	j.launch("--nnodes", "2", "--output", "runs/", "train.py", "0").exits(0).shows("Fetched runs: 2 files", "the workers left 7 B on the clients: model.pt.")
	has("runs/ranks/0", "saved")
	has("runs/ranks/1", "saved")
	c.elastic("fetch", j.ID, "model.pt").from(j.Dir).exits(0)
	has("model.pt", "weights")
	c.elastic("fetch", j.ID, "nosuch").from(j.Dir).refuses(`nothing at "nosuch"`)

	must(t, os.RemoveAll(filepath.Join(j.Dir, "runs")))
	j.launch("--max-restarts", "0", "--output", "runs", "train.py", "5").exits(5).shows("Fetched runs: 1 file")
	j.launch("--output", "checkpoints", "train.py", "0").exits(1).shows(`nothing at "checkpoints"`)
}

const checkpointsOnSignal = `import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (print("checkpoint saved"), sys.exit(0)))
print("training")
time.sleep(600)`

func TestStopWaitsForTheWorkers(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	j := c.launched(map[string]string{"train.py": checkpointsOnSignal})
	j.launch("--detach", "--priority", "70", "--constraint", "node.unique.name = client-1", "train.py").exits(0)
	j.waitLog("training")
	if info, _, err := c.Nomad.Jobs().Info(j.ID, nil); err != nil || *info.Priority != 70 || j.allocs()[0].NodeName != "client-1" {
		t.Errorf("the job is %+v on %s: %v", info, j.allocs()[0].NodeName, err)
	}
	c.elastic("stop", j.ID).prints("has stopped")
	must(t, containsAll(j.logs(), "checkpoint saved"))
	j.waitReport(report.Stopped)
	c.elastic("stop", "nosuch").refuses(`no elastic job "nosuch"`)
}

func TestTimeLimitEndsARunGently(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).launched(map[string]string{"train.py": checkpointsOnSignal})
	j.launch("--nnodes", "2", "--time-limit", "10s", "train.py").exits(124).shows("[rank 0] checkpoint saved", "[rank 1] checkpoint saved", "time_limit")
}

func TestLifecycleHooksAreNoMembers(t *testing.T) {
	t.Parallel()
	hook := func(name, lifecycle, script string) string {
		return fmt.Sprintf("task %q {\ndriver = \"elastic\"\nlifecycle {\n%s\n}\nconfig {\ncommand = \"/bin/sh\"\nnproc = 2\nargs = [\"-c\", %s]\n}\n}\n",
			name, lifecycle, hclString(script))
	}
	j := sharedCluster(t).run(spec{
		Count: 2, Script: `echo "$(cat "$NOMAD_ALLOC_DIR/data/fetched") of $ELASTIC_WORLD_SIZE" >>"$SHARED/trained"; ` + untilDone,
		Group: hook("fetch", `hook = "prestart"`, `echo data >>"$NOMAD_ALLOC_DIR/data/fetched"`) +
			hook("board", "hook = \"poststart\"\nsidecar = true", `echo up >>"$SHARED/board"; `+forever) +
			hook("upload", `hook = "poststop"`, `echo done >>"$SHARED/uploaded"`),
	})
	j.waitGeneration(0, 2)
	j.waitLines("board", 2)
	j.finish()
	j.waitComplete(2)
	if got := fmt.Sprint(j.lines("trained"), j.lines("board"), j.lines("uploaded")); got != "[data of 2 data of 2] [up up] [done done]" {
		t.Errorf("the tasks wrote %s", got)
	}
}
