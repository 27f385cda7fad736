package main

import (
	"fmt"
	"testing"
)

func TestProgressNoticesLostWork(t *testing.T) {
	var p progress
	train := func(from, to int) {
		for step := from; step < to; step++ {
			if _, err := p.readOutput(fmt.Sprintf("[0] step %d loss 0.5 on 2 workers", step)); err != nil {
				t.Fatal(err)
			}
		}
	}
	train(0, 50)
	before := p
	// The event is not taken on trust.
	const origin = "Generation 2 resumes at step 50 from the members' memory; 0 steps lost"
	if !p.readEvent(origin) || p.readEvent(origin) {
		t.Error("a generation's origin is not shown exactly once")
	}
	if p.hasTrainedSince(before, 2) {
		t.Error("the steps of the generation before count as training")
	}
	train(48, 80)
	if !p.hasTrainedSince(before, 2) || p.hasTrainedSince(before, 4) {
		t.Errorf("%+v is not a scene on 2 workers", p)
	}
	for mayLose, allowed := range []bool{false, false, true} {
		if _, err := p.verdict(before, mayLose); (err == nil) != allowed {
			t.Errorf("two steps were repeated where %d may be, which gave %v", mayLose, err)
		}
	}
}

func FuzzProgress(f *testing.F) {
	f.Add("Generation 2 resumes at step 5 from state.dir")
	f.Add("step 10 loss 0.25 on 2 workers")
	f.Fuzz(func(t *testing.T, line string) {
		var p progress
		p.readEvent(line)
		if _, err := p.readOutput(line); err == nil && (p.done < 0 || p.repeated > 0) {
			t.Errorf("%q gave %+v", line, p)
		}
	})
}
