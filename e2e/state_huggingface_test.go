package e2e

import (
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/core/run"
)

// The example's two members take two samples at a time, and testdata/huggingface_journal.py accumulates three times.
const trainerBatch, trainerSteps, trainerRate = 12, 100000, 3e-4

var trainerLoss = regexp.MustCompile(`'loss': '?([\d.]+)`)

func TestTrainerGrowsShrinksAndRecoversWarmWithItsState(t *testing.T) {
	t.Parallel()
	j, checkpoints := prepareTrainer(t)
	g := j.register().waitGeneration(0, 2)
	j.trainerTrains(g)
	first := j.firstLoss(g.Number)
	for _, event := range []struct {
		cause             func()
		members, mostLost int
	}{
		{func() { j.scale(3) }, 3, 0},
		{func() { j.scale(2) }, 2, 0},
		{func() { must(t, syscall.Kill(j.workerPids(g.Seats[1])[0], syscall.SIGKILL)) }, 2, 1},
	} {
		waiting := j.waitingInterpreters(j.waitWarm(len(g.Seats)))
		event.cause()
		next := j.waitGeneration(g.Number, event.members)
		if next.Number != g.Number+1 {
			t.Fatalf("generation %d followed %d", next.Number, g.Number)
		}
		resumed := j.trainerTrains(next)
		reached := slices.Max(slices.Collect(maps.Keys(j.trainerJournal(g))))
		if lost := reached - resumed; lost < 0 || lost > event.mostLost {
			t.Errorf("generation %d reached step %d, and the next resumed at %d", g.Number, reached, resumed)
		}
		j.waitEvent(fmt.Sprintf("Generation %d resumes at step %d from the members' memory", next.Number, resumed))
		j.wantStartedWarm()
		for _, seat := range next.Seats {
			if pid, survivor := waiting[seat.Alloc]; survivor && j.workerPids(seat)[0] != pid {
				t.Errorf("the worker of %s is not the interpreter that waited", seat.Alloc)
			}
		}
		g = next
	}
	j.waitEvent("The global batch stays 12, with a world of 3 and gradient_accumulation_steps = 2")

	// Weights that began again would have about the first loss.
	if last := j.firstLoss(g.Number); last > first/2 {
		t.Errorf("the first generation began with a loss of %v, and the last with %v", first, last)
	}

	// By this name a plain train() knows the run's checkpoints when no state is left.
	record, err := j.record()
	must(t, err)
	eventually(t, "a checkpoint that names the run", func() error {
		paths, _ := filepath.Glob(filepath.Join(checkpoints, "checkpoint-*", "elastic_progress.json"))
		if len(paths) == 0 {
			return fmt.Errorf("there is none in %s", checkpoints)
		}
		content, _ := os.ReadFile(paths[0])
		return containsAll(string(content), fmt.Sprintf(`"run": %q`, record.ID))
	})
}

func TestTrainerCases(t *testing.T) {
	t.Parallel()
	// The package's own directory has the preloader's sitecustomize.
	path := t.TempDir()
	must(t, os.Symlink(filepath.Join(repo, "python", "nomad_elastic"), filepath.Join(path, "nomad_elastic")))
	cmd := exec.CommandContext(t.Context(), pythonEnv(t, "huggingface"), filepath.Join("testdata", "huggingface_cases.py"))
	cmd.Env = append(os.Environ(), "PYTHONPATH="+path, "HF_HUB_OFFLINE=1", "OMP_NUM_THREADS=1")
	heavy(t)
	mustSucceed(t, cmd)
}

func TestTrainerAdapterIsHeardWithoutASession(t *testing.T) {
	t.Parallel()
	const script = `
import types
from nomad_elastic.trainers import huggingface

class Trainer:
    def train(self):
        print("trained as ever")

huggingface.adapt(types.SimpleNamespace(Trainer=Trainer, __version__="3.1.0"))
Trainer().train()
`
	j := sharedCluster(t).run(spec{Interpreter: plainPython(t), Script: script, Config: "state {}"})
	j.waitEvent("The Trainer keeps no state", "transformers 3.1.0 is not among the known releases")
	j.waitLog("trained as ever")
	j.waitComplete(1)
}

// prepareTrainer is the example's job, with a script around its own that keeps a journal.
func prepareTrainer(t *testing.T) (_ *job, checkpoints string) {
	python := pythonEnv(t, "huggingface")
	model, err := exec.Command(filepath.Join(repo, "scripts", "fetch-model")).Output()
	must(t, err)
	script, err := os.ReadFile(filepath.Join("testdata", "huggingface_journal.py"))
	must(t, err)
	heavy(t)
	dir := openDir(t)
	j := sharedCluster(t).prepareExample("huggingface/job.nomad.hcl", "python="+python,
		"model="+strings.TrimSpace(string(model)), "checkpoints="+dir, fmt.Sprint("steps=", trainerSteps))
	task := j.Spec.TaskGroups[0].Tasks[0]
	task.Templates = append(task.Templates, &nomad.Template{EmbeddedTmpl: new(string(script)), DestPath: new("local/journal.py")})
	task.Config["args"].([]any)[0] = "local/journal.py"
	return j, dir
}

// trainerJournal checks a generation's steps, and returns what each rank trained on in each.
func (j *job) trainerJournal(g run.Generation) map[int][]string {
	j.t.Helper()
	steps := map[int][]string{}
	for _, line := range j.lines("journal") {
		var generation uint64
		var step, updates int
		var rate float64
		var places string
		if _, err := fmt.Sscan(line, &generation, &step, &updates, &rate, &places); err != nil || generation != g.Number {
			continue
		}
		if want := trainerRate * (1 - float64(step-1)/trainerSteps); math.Abs(rate/want-1) > 1e-9 || updates != step {
			j.t.Fatalf("step %d of generation %d was update %d, at a rate of %v, want %v", step, generation, updates, rate, want)
		}
		if steps[step] = append(steps[step], places); len(steps[step]) < g.WorldSize() {
			continue
		}
		got, want := strings.Split(strings.Join(steps[step], ","), ","), []string{}
		for i := range trainerBatch {
			want = append(want, strconv.Itoa((step-1)*trainerBatch+i))
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			j.t.Fatalf("step %d of generation %d took the samples %q, want %v", step, generation, steps[step], want)
		}
	}
	return steps
}

// trainerTrains waits for a generation to make some steps, and returns the step at which it resumed.
func (j *job) trainerTrains(g run.Generation) (resumed int) {
	j.t.Helper()
	eventually(j.t, fmt.Sprintf("generation %d to train", g.Number), func() error {
		steps := slices.Sorted(maps.Keys(j.trainerJournal(g)))
		if len(steps) < 3 {
			return fmt.Errorf("it has made the steps %v", steps)
		}
		resumed = steps[0] - 1
		return nil
	})
	return resumed
}

func (j *job) firstLoss(generation uint64) (loss float64) {
	j.t.Helper()
	eventually(j.t, "a loss", func() (err error) {
		output := j.c.elastic("logs", "--generation", fmt.Sprint(generation), "--rank", "0", j.ID).prints()
		match := trainerLoss.FindStringSubmatch(output)
		if match == nil {
			return fmt.Errorf("rank 0 has printed: %s", output)
		}
		loss, err = strconv.ParseFloat(match[1], 64)
		return err
	})
	return loss
}
