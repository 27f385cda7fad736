package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"
)

func TestWorldFormsWithItsSlowestWorker(t *testing.T) {
	path := filepath.Join(t.TempDir(), "steps")
	steps, err := createStepLog(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = steps.file.Close() }()
	// World 3 forms at 20 and last steps at 30. World 7 has yet to hear the whole of rank 1's line.
	const log = "3 2 0 1 10\n3 2 1 2 20\n3 2 0 1 30\n7 2 0 3 40\n7 2 1 4 5"
	for _, c := range []struct {
		text         string
		formed, last int64
	}{{log, 20, 30}, {log + "0\n", 50, 50}} {
		if err := os.WriteFile(path, []byte(c.text), 0o644); err != nil {
			t.Fatal(err)
		}
		if w := steps.latest(); !w.formed.Equal(time.Unix(0, c.formed)) || !w.lastStep.Equal(time.Unix(0, c.last)) {
			t.Errorf("world = %+v", w)
		}
	}
}

func TestTargetsCompareMedians(t *testing.T) {
	r := results{
		torchrunTuned: {workerKilled: {3, 90, 2}},
		torchWarm:     {workerKilled: {0.1, 0.3}},
		torchFloor:    {workerKilled: {0.05}},

		imageCase + inImage:      {taskStart: {1.7}},
		imageCase + outsideImage: {taskStart: {1.1}},
	}
	for _, row := range []string{`15.0 +\| at least 10 +\| yes`, `4.00 +\| at most 3 +\| NO`, `0.600 +\| at most 0.5 +\| NO`} {
		if !regexp.MustCompile(row).MatchString(r.targets()) {
			t.Errorf("no row like %q in %s", row, r.targets())
		}
	}
}

func TestLossAddsUpEveryChangeOfWorld(t *testing.T) {
	l := &stepLog{byName: map[int]*world{}}
	// Steps take 10. World 2 goes on from step 6, after 40 more than a step. World 3 goes back 3 steps, after 20 more.
	for _, line := range []string{
		"1 1 0 1 100 5", "1 1 0 1 110 6",
		"2 1 0 1 160 7", "2 1 0 1 170 8",
		"3 1 0 1 200 6", "3 1 0 1 210 7",
	} {
		l.record(line)
	}
	if got, want := lossOver(l.whole), (loss{pause: 60, redone: 3}); got != want {
		t.Errorf("loss = %+v, want %+v", got, want)
	}
}

func TestStateTargets(t *testing.T) {
	r := results{
		// The best interval for a fault an hour is 60 s, so torchrun loses 6 + 30.
		stateTorchrun:           {saveTime: {0.5}},
		stateTorchrun + inPause: {workerKilled: {6}},
		stateLarge + inPause:    {workerKilled: {2}},
		stateLarge + timeLost:   {workerKilled: {4}},

		stepsLarge + ofElastic: {stepTime: {100, 102, 104}},
		stepsLarge + ofBare:    {stepTime: {100, 100, 100}},
		stepsLarge + ofTorchft: {stepTime: {110, 110, 110}},

		stateTrainer + stepsRedone: {scaleDown: {0, 0, 1}},
	}
	for _, row := range []string{
		`every hour +\| 9.00 +\| at least 10 +\| NO`, `pause alone.*\| 3.00 `, `bare DDP +\| \+2.00 .*within the noise`,
		`over torchft .*yes`, `redone +\| 1 +\| none +\| NO`,
	} {
		if !regexp.MustCompile(row).MatchString(r.stateTargets()) {
			t.Errorf("no row like %q in %s", row, r.stateTargets())
		}
	}
}
