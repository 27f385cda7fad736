package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/core/run"
)

var trainerLoss = regexp.MustCompile(`'loss': '?([\d.]+)`)

func TestTrainerGrowsShrinksAndRecoversWarm(t *testing.T) {
	t.Parallel()
	python := pythonEnv(t, "huggingface")
	model, err := exec.Command(filepath.Join(repo, "scripts", "fetch-model")).Output()
	must(t, err)
	heavy(t)
	checkpoints := openDir(t)
	j := sharedCluster(t).prepareExample("huggingface/job.nomad.hcl",
		"python="+python, "model="+strings.TrimSpace(string(model)), "checkpoints="+checkpoints, "steps=100000")
	j.register()

	// trains waits for a generation to log a loss, and returns it with rank 0's output.
	var losses []float64
	trains := func(after uint64, members int) (g run.Generation, output string) {
		g = j.waitGeneration(after, members)
		eventually(t, "a loss", func() error {
			output = j.c.elastic("logs", "--generation", fmt.Sprint(g.Number), "--rank", "0", j.ID).prints()
			match := trainerLoss.FindStringSubmatch(output)
			if match == nil {
				return fmt.Errorf("rank 0 has printed: %s", output)
			}
			loss, err := strconv.ParseFloat(match[1], 64)
			losses = append(losses, loss)
			return err
		})
		return g, output
	}
	g, _ := trains(0, 2)
	eventually(t, "a checkpoint", func() error {
		if saved, _ := filepath.Glob(checkpoints + "/*/trainer_state.json"); len(saved) == 0 {
			return fmt.Errorf("none in %s", checkpoints)
		}
		return nil
	})
	for _, event := range []struct {
		cause   func()
		members int
	}{
		{func() { j.scale(3) }, 3},
		{func() { j.scale(2) }, 2},
		{func() { must(t, syscall.Kill(j.workerPids(g.Seats[1])[0], syscall.SIGKILL)) }, 2},
	} {
		waiting := j.waitingInterpreters(j.waitWarm(len(g.Seats)))
		event.cause()
		next, output := trains(g.Number, event.members)
		if next.Number != g.Number+1 {
			t.Fatalf("generation %d followed %d", next.Number, g.Number)
		}
		must(t, containsAll(output, fmt.Sprintf("process 0 of %d starts from %s/checkpoint-", event.members, checkpoints)))
		j.wantStartedWarm()
		for _, seat := range next.Seats {
			if pid, survivor := waiting[seat.Alloc]; survivor && j.workerPids(seat)[0] != pid {
				t.Errorf("the worker of %s is not the interpreter that waited", seat.Alloc)
			}
		}
		g = next
	}
	if losses[len(losses)-1] >= losses[0] {
		t.Errorf("the generations began with the losses %v", losses)
	}
}
