package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

// savesOnSignal needs its data loaders to the end: one that has died raises in the main process.
const savesOnSignal = `
import os, signal, torch
def note(text):
    with open(os.environ["SHARED"] + "/notes", "a") as file:
        file.write(text + "\n")
batches = iter(torch.utils.data.DataLoader(range(10**9), num_workers=2))
heard = []
signal.signal(signal.SIGTERM, lambda *_: heard.append(note("heard")))
next(batches), note("up")
while not heard:
    signal.pause()
for _ in range(200):
    next(batches)
note("saved")
print("goodbye")
`

const condaVersion = "26.7.3"

func installConda(t *testing.T, program string) {
	if _, err := os.Stat(program); err == nil {
		return
	}
	prefix := filepath.Dir(filepath.Dir(program))
	install := exec.Command(needProgram(t, "micromamba"), "create", "--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge", "conda="+condaVersion)
	if output, err := install.CombinedOutput(); err != nil {
		t.Fatalf("installing conda: %v\n%s", err, output)
	}
}

func TestScriptSavesUnderAWrapper(t *testing.T) {
	t.Parallel()
	python := pythonEnv(t, "torch")
	bin := filepath.Dir(python)
	conda := filepath.Join(repo, ".tools", "conda-"+condaVersion, "bin", "conda")
	for name, config := range map[string]string{
		"bash with a trap": fmt.Sprintf(`command = "bash"`+"\n"+`args = ["-c", "trap 'echo trapped; exit' TERM; %s $SHARED/worker-script"]`, python),
		"conda run":        fmt.Sprintf(`command = %q`+"\n"+`args = ["run", "--prefix", %q, "python", "${SHARED}/worker-script"]`, conda, filepath.Dir(bin)),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if name == "conda run" {
				installConda(t, conda)
			}
			heavy(t)
			j := sharedCluster(t).run(spec{Script: savesOnSignal, Config: config, Task: `kill_timeout = "30s"`})
			j.waitLines("notes", 1)
			j.stop(false)
			j.waitEnded(1)
			if notes := j.lines("notes"); !slices.Equal(notes, []string{"up", "heard", "saved"}) {
				t.Errorf("notes = %q", notes)
			}
			j.waitLog("goodbye")
		})
	}
}
