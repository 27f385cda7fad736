package e2e

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"nomad-driver-elastic/python"
)

// These follow from testdata/lightning_worker.py at its first size, which is two members.
const (
	lightningSamples       = 90
	lightningGlobalBatch   = 12
	lightningStepsPerEpoch = (lightningSamples + lightningGlobalBatch - 1) / lightningGlobalBatch
)

func TestLightningLosesNoWork(t *testing.T) {
	t.Parallel()
	script, err := os.ReadFile(filepath.Join(repo, "e2e", "testdata", "lightning_worker.py"))
	must(t, err)
	interpreter := pythonEnv(t, "lightning")
	heavy(t)
	j := &statefulJob{job: sharedCluster(t).prepare(spec{
		Count: 2, Framework: "torch", Script: string(script), Interpreter: interpreter,
		Config: "np = \"1:3\"\npreload = [\"auto\"]\nstate {}",
		Task:   `kill_timeout = "30s"`,
	})}
	j.register()
	j.trains(2)
	for _, count := range []int{3, 2} {
		j.scale(count)
		j.trainsLosing(count, 0)
		j.waitEvent(fmt.Sprintf("Generation %d resumes at step", j.g.Number), "from the members' memory; 0 steps lost")
	}
	j.signalMember(j.g.Seats[0].Alloc, syscall.SIGKILL)
	resumed, lost := j.trains(1)
	if lost > 1 {
		t.Errorf("a kill lost %d steps", lost)
	}

	// Up to the end of the epoch after the one that the kill fell in.
	epochs := int(resumed)/lightningStepsPerEpoch + 2
	var steps map[int]*lightningStep
	eventually(t, "two more epochs", func() error {
		if steps = lightningSteps(j.job); steps[epochs*lightningStepsPerEpoch] == nil {
			return fmt.Errorf("%d steps have begun", len(steps))
		}
		return nil
	})
	for epoch := range epochs {
		wantWholeEpoch(t, epoch, steps)
	}
	if events := j.events(); strings.Contains(events, "Lightning") {
		t.Errorf("the adapter had something to report:\n%s", events)
	}
}

type lightningStep struct {
	generation, epoch int
	rate              float64
	samples           []int
}

// lightningSteps returns each step as the last generation to begin it made it.
func lightningSteps(j *job) map[int]*lightningStep {
	steps := map[int]*lightningStep{}
	for _, line := range j.lines("samples") {
		var s lightningStep
		var number, sample int
		if _, err := fmt.Sscan(line, &s.generation, &s.epoch, &number, &s.rate, &sample); err != nil {
			continue
		}
		if steps[number] == nil || steps[number].generation < s.generation {
			steps[number] = &s
		}
		if steps[number].generation == s.generation {
			steps[number].samples = append(steps[number].samples, sample)
		}
	}
	return steps
}

func wantWholeEpoch(t *testing.T, epoch int, steps map[int]*lightningStep) {
	t.Helper()
	seen := map[int]bool{}
	for i := range lightningStepsPerEpoch {
		number := epoch*lightningStepsPerEpoch + i
		s := steps[number]
		batch := min(lightningGlobalBatch, lightningSamples-i*lightningGlobalBatch)
		rate := 0.001 * math.Pow(0.999, float64(number)) * math.Pow(0.99, float64(epoch))
		if s == nil || s.epoch != epoch || len(s.samples) != batch || math.Abs(s.rate/rate-1) > 1e-9 {
			t.Fatalf("step %d is %+v, want epoch %d, %d samples and a rate of %g", number, s, epoch, batch, rate)
		}
		for _, sample := range s.samples {
			if seen[sample] {
				t.Fatalf("step %d of generation %d repeats sample %d of epoch %d", number, s.generation, sample, epoch)
			}
			seen[sample] = true
		}
	}
}

// The cases put faults at exact places, which needs no cluster.
func TestLightningCases(t *testing.T) {
	t.Parallel()
	interpreter, path := pythonEnv(t, "lightning"), t.TempDir()
	must(t, python.InstallState(path))
	heavy(t)
	cases := exec.CommandContext(t.Context(), interpreter, filepath.Join(repo, "e2e", "testdata", "lightning_cases.py"))
	cases.Env = append(os.Environ(), "PYTHONPATH="+path)
	if output, err := cases.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
