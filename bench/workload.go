package main

import (
	"path/filepath"
	"time"
)

// huggingFace names the environment and the script of the Trainer job. The others are frameworks.
const huggingFace = "huggingface"

// A workload is the job that a trial runs, under whichever launcher.
type workload struct {
	// args follow the interpreter. framework and preload are for the jobspec.
	args               []string
	framework, preload string
	// stepGap is the longest time between two steps of steady training.
	stepGap, timeout time.Duration
	// rest is how long a world must have run, with nothing else going on, before an event.
	rest time.Duration
}

func (t *trial) chooseWorkload() workload {
	script := t.script("train_" + t.environment)
	if t.environment != huggingFace {
		return workload{[]string{script}, t.environment, t.environment, 100 * time.Millisecond, time.Minute, time.Second}
	}
	args := []string{
		script, "--model", filepath.Join(t.repo, ".tools", "models", "distilgpt2"),
		"--checkpoints", filepath.Join(t.dir, "checkpoints"), "--steps", "1000000",
	}
	// It rests until it has a checkpoint, so that every restart loads one.
	return workload{args, "torch", "auto", time.Second, 3 * time.Minute, 15 * time.Second}
}
