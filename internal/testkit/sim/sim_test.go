package sim

import (
	"flag"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	seeds    = flag.Uint64("seeds", 1000, "how many seeds TestSeeds plays")
	first    = flag.Uint64("first", 1, "the first of them")
	replay   = flag.Uint64("seed", 0, "play only this seed, and print its trace")
	failures = flag.Int("failures", 5, "stop after this many seeds have failed")
)

func TestSeeds(t *testing.T) {
	if *replay != 0 {
		if outcome := Run(*replay, os.Stdout); outcome.Err != nil {
			t.Fatal(outcome.Err)
		}
		return
	}
	// The live heap is tiny, so the collector would otherwise run all the time.
	defer debug.SetGCPercent(debug.SetGCPercent(1600))
	var (
		next                atomic.Uint64
		players             sync.WaitGroup
		mu                  sync.Mutex
		total               Outcome
		historyLost, failed int
	)
	for range runtime.GOMAXPROCS(0) {
		players.Go(func() {
			for giveUp := false; !giveUp; {
				seed := *first + next.Add(1) - 1
				if seed >= *first+*seeds {
					return
				}
				outcome := Run(seed, nil)
				mu.Lock()
				total.Steps += outcome.Steps
				total.Faults += outcome.Faults
				total.Generations += outcome.Generations
				if outcome.HistoryLost {
					historyLost++
				}
				if outcome.Err != nil {
					failed++
					t.Errorf("make soak SEED=%d replays this: %v", seed, outcome.Err)
				}
				giveUp = failed >= *failures
				mu.Unlock()
			}
		})
	}
	players.Wait()
	t.Logf("%d faults, %d generations, %d steps; in %d seeds a lost record had no member in reach to put it back",
		total.Faults, total.Generations, total.Steps, historyLost)
}

func TestASeedReplays(t *testing.T) {
	for seed := range uint64(30) {
		var once, again strings.Builder
		traced := Run(seed, &once)
		Run(seed, &again)
		if once.String() != again.String() {
			t.Fatalf("seed %d gave two different traces", seed)
		}
		if silent := Run(seed, nil); silent.Steps != traced.Steps {
			t.Fatalf("seed %d takes %d steps with a trace and %d without", seed, traced.Steps, silent.Steps)
		}
	}
}
