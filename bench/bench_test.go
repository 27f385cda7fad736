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
