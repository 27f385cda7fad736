package main

import (
	"path/filepath"
	"strconv"
	"time"
)

// huggingFace names the environment and the script of the Trainer job. The others are frameworks.
const huggingFace = "huggingface"

// The keepers in scripts/keepers.py. torchft also names an environment.
const keepNothing, keepElastic, keepCheckpoints, torchft = "bare", "elastic", "checkpoints", "torchft"

// With Adam's moments, models of these widths have 101 MB and 0.4 MB of state.
const largeWidth, smallWidth = 1024, 64

var keptJobs = map[string]struct {
	keeper string
	width  int
}{
	stateLarge: {keepElastic, largeWidth}, stateTorchrun: {keepCheckpoints, largeWidth}, torchftLarge: {torchft, largeWidth},
	stateSmall: {keepElastic, smallWidth}, torchftSmall: {torchft, smallWidth},
}

// A workload is the job that a trial runs, under whichever launcher.
type workload struct {
	// args follow the interpreter. framework and preload are for the jobspec.
	args               []string
	framework, preload string
	// stepGap is the longest time between two steps of steady training.
	stepGap, timeout time.Duration
	// rest is how long a world must have run, with nothing else going on, before an event.
	rest time.Duration
	// stateful jobs are measured by the work that they lose.
	stateful bool
}

func (t *trial) chooseWorkload() workload {
	if job, found := keptJobs[t.name]; found {
		return workload{t.keeperArgs("train_state", job.keeper, job.width), "torch", "auto", time.Second, 3 * time.Minute, time.Second, true}
	}
	script := t.script("train_" + t.environment)
	if t.environment != huggingFace {
		return workload{[]string{script}, t.environment, t.environment, 100 * time.Millisecond, time.Minute, time.Second, false}
	}
	args := []string{
		script, "--model", filepath.Join(t.repo, ".tools", "models", "distilgpt2"),
		"--checkpoints", filepath.Join(t.dir, "checkpoints"), "--steps", "1000000",
	}
	if t.name == stateTrainer {
		// A checkpoint of its own could happen to be of the last step, and hide a loss.
		return workload{append(args, "--save-every", "1000000"), "torch", "auto", time.Second, 3 * time.Minute, time.Second, true}
	}
	// It rests until it has a checkpoint, so that every restart loads one.
	return workload{args, "torch", "auto", time.Second, 3 * time.Minute, 15 * time.Second, false}
}

func (t *trial) keeperArgs(script, keeper string, width int) []string {
	return []string{t.script(script), keeper, "--width", strconv.Itoa(width), "--dir", t.dir}
}
