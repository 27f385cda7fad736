package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cli/report"
)

// launched is a job that elastic run will submit from job.Dir, where it writes these files.
func (c *cluster) launched(files map[string]string) *job {
	c.t.Helper()
	j := c.newJob(&nomad.Job{}, openDir(c.t))
	for name, content := range files {
		must(c.t, os.MkdirAll(filepath.Dir(filepath.Join(j.Dir, name)), 0o755))
		must(c.t, os.WriteFile(filepath.Join(j.Dir, name), []byte(content), 0o644))
	}
	return j
}

func (j *job) launch(args ...string) *invocation {
	return j.c.elastic(append([]string{"run", "--name", j.ID, "--python", plainPython(j.t)}, args...)...).from(j.Dir)
}

// digestsItself prints the hashes of its own source, of the shipped files, and of each argument.
const digestsItself = `import glob, hashlib, os, sys
for path in [__file__] + sorted(glob.glob("data/*")):
    print("file", hashlib.sha256(open(path, "rb").read()).hexdigest())
for arg in sys.argv[1:]:
    print("arg", os.fsencode(arg).hex() + ".")
print("rank", os.environ["RANK"], "of", os.environ["WORLD_SIZE"], os.environ.get("GREETING"))
`

func TestRunShipsEverythingByteForByte(t *testing.T) {
	t.Parallel()
	syntax := []string{
		"--lr", "0.1", "--print", "", "two words", `"'\n`, "a\nb\r\tc", "${NOMAD_ALLOC_ID}", "$${x}", "$$${", "${", "$", "%{ if x }", "%%{", "100%",
		`{{ env "HOME" }}`, "@{rank}", "@@{rank}", "@{", "é日本😀",
	}
	files := map[string]string{"data/1": "", "data/2": "\x00\xff\r\n\x1b", "data/3": "  indented $ % \\n \"\n\n", "data/4": "no newline"}
	for name, args := range map[string][]string{"template syntax": syntax, "bytes that HCL cannot hold": append([]string{"\xff\xfe", "e\u0301"}, syntax...)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := sharedCluster(t)
			script := digestsItself + "# ${x} $${y} %{z} {{ w }} @{rank} e\u0301\r\nEND_OF_FILE = 1"
			shipped := map[string]string{"train.py": script}
			want := fmt.Sprintf("[rank 1] file %x\n", sha256.Sum256([]byte(script)))
			for _, name := range []string{"data/1", "data/2", "data/3", "data/4"} {
				shipped[name] = files[name]
				want += fmt.Sprintf("[rank 1] file %x\n", sha256.Sum256([]byte(files[name])))
			}
			for _, arg := range args {
				want += fmt.Sprintf("[rank 1] arg %x.\n", arg)
			}
			j := c.launched(shipped)
			output := j.launch(append([]string{"--nproc_per_node=2", "--file", "data", "-e", `GREETING=a "b"`, "train.py"}, args...)...).prints()
			got := ""
			for line := range strings.Lines(output) {
				if strings.HasPrefix(line, "[rank 1]") {
					got += line
				}
			}
			if want += "[rank 1] rank 1 of 2 a \"b\"\n"; got != want {
				t.Errorf("got:\n%swant:\n%s", got, want)
			}
		})
	}
}

func TestRunExitsWithTheResult(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	j := c.launched(map[string]string{"train.py": `import os, sys, time
print("try", sys.argv[1])
if sys.argv[1] == "one":
    if os.environ["RANK"] == "1":
        print("out of data", file=sys.stderr)
        sys.exit(42)
    time.sleep(600)
`})
	failed := j.launch("--nnodes", "2", "--max-restarts", "0", "--rdzv-backend", "c10d", "train.py", "one").exits(42)
	failed.shows("[rank 1] out of data", "rank 1 on", "exited 42", "Ignoring --rdzv-backend")

	// The same name runs again, and shows nothing of the run before.
	if output := j.launch("--nnodes", "2", "train.py", "two").prints("[rank 0] try two", "[rank 1] try two"); strings.Contains(output, "one") {
		t.Errorf("the earlier run's output is there:\n%s", output)
	}
	if output := c.elastic("logs", j.ID).prints("try two"); strings.Contains(output, "one") {
		t.Errorf("logs shows the earlier run:\n%s", output)
	}

	missing := c.launched(nil).launch("--no-python", "no-such-program").exits(1)
	missing.shows("no-such-program", "failed")
}

func TestRunStopsTheJobOnInterrupt(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	j := c.launched(map[string]string{"train.py": `import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (print("checkpoint saved"), sys.exit(143)))
print("trainer", os.environ["PADDLE_TRAINER_ID"], "of", os.environ["PADDLE_TRAINERS_NUM"])
time.sleep(600)
`})
	run := j.launch("--np", "2:2", "--max_restart", "1", "--elastic_level", "1", "--sort_ip", "True", "train.py").start()
	run.shows("trainer 0 of 2", "trainer 1 of 2", "generation 1 is training with 2 members")
	j.launch("train.py").refuses("is already running")
	must(t, run.Process.Signal(syscall.SIGINT))
	run.exits(130).shows("[rank 0] checkpoint saved", "[rank 1] checkpoint saved")
	if status := j.status(); status.State != report.Stopped {
		t.Errorf("status: %+v", status)
	}
}

func TestRunPrintsAJobspecThatRuns(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	source := c.launched(map[string]string{"train.py": digestsItself})
	jobspec := source.launch("--print", "--nnodes", "1:2", "train.py", "${a}").prints(digestsItself, `= "1:2"`)
	c.elastic("status", source.ID).refuses("no elastic job")
	j := c.submit(jobspec)
	j.waitComplete(2)
	j.waitLog(fmt.Sprintf("file %x", sha256.Sum256([]byte(digestsItself))), fmt.Sprintf("arg %x.", "${a}"))
}
