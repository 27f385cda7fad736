package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// Rank 5 raises a few steps into each generation. The others die of it in their next all-reduce.
const rankFiveRaises = `
import itertools, os, torch, torch.distributed as dist
dist.init_process_group("gloo")
generation = int(os.environ["ELASTIC_GENERATION"])
try:
    for step in itertools.count():
        dist.all_reduce(torch.ones(8))
        if step == 3 and dist.get_rank() == 5:
            raise ValueError(f"bad batch in generation {generation}")
finally:
    # This cuts the peers off even before the traceback is printed.
    if generation % 2:
        dist.destroy_process_group()
`

func TestFirstCauseIsNamedTwentyTimesOfTwenty(t *testing.T) {
	t.Parallel()
	heavy(t)
	const incidents = 20
	j := sharedCluster(t).run(spec{
		Count: 4, Framework: "torch", Interpreter: pythonEnv(t, "torch"), Script: rankFiveRaises,
		Config: fmt.Sprintf("nproc = 2\nmax_restarts = %d\nban_after = 0", incidents-1),
	})
	// Nomad keeps only the last ten events of a task, so they are collected as they come.
	events := map[string]string{}
	for generation := 1; generation <= incidents; generation++ {
		cause := fmt.Sprintf("exited 1 in generation %d: ValueError: bad batch in generation %[1]d; 7 peers stopped", generation)
		eventually(t, fmt.Sprintf("every allocation to name the cause of incident %d", generation), func() error {
			named := 0
			for _, alloc := range j.allocs() {
				events[alloc.ID] += j.events(alloc.ID)
				for line := range strings.Lines(events[alloc.ID]) {
					if !strings.Contains(line, fmt.Sprintf(" in generation %d:", generation)) {
						continue
					}
					if err := containsAll(line, "rank 5 on client-", cause); err != nil {
						return hopeless{err}
					}
					named++
					break
				}
			}
			if named < 4 {
				return fmt.Errorf("%d of 4 have", named)
			}
			return nil
		})
	}
	j.waitFailed(4)
	run, err := j.record()
	must(t, err)
	must(t, containsAll(run.LastFailure.Detail, "Traceback", "raise ValueError"))
}
