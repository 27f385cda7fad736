package main

import (
	"strings"
	"testing"
)

func TestProgressNoticesLostWork(t *testing.T) {
	var p progress
	for _, line := range []string{"[0] starting at step 0 on 2 workers", "[0] step 1 loss 1.5 on 2 workers", "[0] checkpoint at step 50",
		"[0] step 70 loss 0.5 on 2 workers", "[0] resuming at step 50 on 4 workers"} {
		if err := p.read(line); err != nil {
			t.Fatal(err)
		}
	}
	if want := (progress{starts: 2, startStep: 50, workers: 4, step: 50, checkpoint: 50, firstLoss: 1.5, lastLoss: 0.5}); p != want {
		t.Errorf("got %+v, want %+v", p, want)
	}
	if err := p.read("[0] resuming at step 49 on 4 workers"); err == nil || !strings.Contains(err.Error(), "checkpoint at 50") {
		t.Errorf("going back past the checkpoint gave %v", err)
	}
}

func FuzzProgress(f *testing.F) {
	f.Add("resuming at step 5 on 2 workers")
	f.Add("step 10 loss 0.25")
	f.Fuzz(func(t *testing.T, line string) {
		var p progress
		if p.read(line) == nil && (p.step < 0 || p.starts > 1) {
			t.Errorf("%q gave %+v", line, p)
		}
	})
}
