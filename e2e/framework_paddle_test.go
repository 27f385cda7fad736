package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/dev/devcluster"
)

func TestFrameworkPaddleTrainsThroughAScaleUpAndAKill(t *testing.T) {
	t.Parallel()
	python := pythonEnv(t, "paddle")
	heavy(t)
	j := sharedCluster(t).example("paddle/job.nomad.hcl", "python="+python, "checkpoints="+openDir(t), "steps=300")
	g := j.waitGeneration(0, 2)
	j.waitLog("rank 1 of 2: sum 3", "world 2 saved step")
	j.scale(3)
	g = j.waitGeneration(g.Number, 3)
	j.waitLog("rank 2 of 3: sum 6", "world 3 saved step")

	survivor, saved := g.Seats[1].Alloc, lastNumber(j.logs(), `world 3 saved step (\d+)`)
	j.signalMember(g.Seats[0].Alloc, syscall.SIGKILL)
	j.waitGeneration(g.Number, 2)
	j.waitLog("rank 0 "+learnedWeights, "rank 1 "+learnedWeights)
	if resumed := lastNumber(j.logs(survivor), `starts after step (\d+)`); resumed < saved || saved == 0 {
		t.Errorf("training went on after step %d, but step %d had been saved", resumed, saved)
	}
	eventually(t, "the survivor to succeed", func() error {
		return containsAll(j.pick([]string{survivor})[0].ClientStatus, nomad.AllocClientStatusComplete)
	})
}

// lastNumber returns the highest number that a pattern's group matches, or 0.
func lastNumber(text, pattern string) (last int) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		number, _ := strconv.Atoi(match[1])
		last = max(last, number)
	}
	return last
}

func TestFrameworkPaddleStaticNeedsNoConsul(t *testing.T) {
	t.Parallel()
	python := pythonEnv(t, "paddle")
	heavy(t)
	c := privateCluster(t, devcluster.Options{Client: devcluster.ClientOptions{DriverConsul: "enabled = false"}})
	c.StopConsul(syscall.SIGKILL)
	j := c.example("paddle/static.nomad.hcl", "python="+python, `ips=["127.0.0.2", "127.0.0.1"]`,
		fmt.Sprintf("start_port=%d", c.Clients[0].SparePort))
	for _, alloc := range j.waitComplete(2) {
		rank := strings.TrimPrefix(alloc.TaskGroup, "member-")
		must(t, containsAll(j.logs(alloc.ID), "rank "+rank+" of 2: sum 3", "rank "+rank+" "+learnedWeights))
	}
}

// paddleRankOneExits is a worker whose rank 1 exits with a code, on request, in the first generation.
func paddleRankOneExits(code int) string {
	return fmt.Sprintf(`until [ -e "$SHARED/done" ]; do
  [ -e "$SHARED/exit" ] && [ "$ELASTIC_GENERATION.$PADDLE_TRAINER_ID" = 1.1 ] && exit %d
  sleep 0.2
done`, code)
}

func TestFrameworkPaddleElasticLevels(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, level int) (*job, []string) {
		t.Parallel()
		j := sharedCluster(t).run(spec{Framework: "paddle", Count: 3, Script: paddleRankOneExits(7),
			Config: fmt.Sprintf("np = \"2:3\"\nsettle = \"1m\"\npaddle { elastic_level = %d }", level)})
		g := j.waitGeneration(0, 3)
		j.workerPids(g.Seats...)
		return j, []string{g.Seats[0].Alloc, g.Seats[1].Alloc, g.Seats[2].Alloc}
	}
	t.Run("-1 ends on a failure", func(t *testing.T) {
		j, _ := start(t, -1)
		j.touch("exit")
		for _, alloc := range j.waitFailed(3) {
			must(t, containsAll(j.events(alloc.ID), "rank 1", "exited 7"))
		}
	})
	t.Run("-1 ends on a lost peer", func(t *testing.T) {
		j, allocs := start(t, -1)
		j.signalMember(allocs[2], syscall.SIGKILL)
		j.waitFailed(3)
	})
	t.Run("0 drops the member that failed", func(t *testing.T) {
		j, allocs := start(t, 0)
		j.touch("exit")
		g := j.waitGeneration(1, 2)
		if got, want := []string{g.Seats[0].Alloc, g.Seats[1].Alloc}, []string{allocs[0], allocs[2]}; !slices.Equal(got, want) {
			t.Errorf("the run went on with %q, want %q", got, want)
		}
		j.finish()
		for _, alloc := range j.waitEnded(3) {
			if failed := alloc.ClientStatus == nomad.AllocClientStatusFailed; failed != (alloc.ID == allocs[1]) {
				t.Errorf("%s is %s; only %s should fail", alloc.ID, alloc.ClientStatus, allocs[1])
			}
		}
	})
	t.Run("1 restarts everyone", func(t *testing.T) {
		j, _ := start(t, 1)
		j.touch("exit")
		if g := j.waitGeneration(1, 3); g.Restarts != 1 {
			t.Errorf("the failure cost %d restarts, want 1", g.Restarts)
		}
		j.finish()
		j.waitComplete(3)
	})
}

func TestFrameworkPaddleExit102CostsNoRestart(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Framework: "paddle", Count: 2, Script: paddleRankOneExits(102), Config: "max_restarts = 0"})
	j.touch("exit")
	if g := j.waitGeneration(1, 2); g.Restarts != 0 {
		t.Errorf("exit code 102 cost %d restarts", g.Restarts)
	}
	j.finish()
	j.waitComplete(2)
}

func TestFrameworkPaddleSortsByIP(t *testing.T) {
	t.Parallel()
	// The allocations' own order is 10, 9, 2, and as text it would be 10, 2, 9.
	j := sharedCluster(t).prepareRoles(spec{Framework: "paddle", Config: "paddle { sort_ip = true }",
		Script: `echo "$PADDLE_TRAINER_ID ${PADDLE_CURRENT_ENDPOINT%:*}" >> "$SHARED/order"`},
		roleGroup{"a", 1, map[string]any{"role": "trainer", "address": "127.0.0.10"}},
		roleGroup{"b", 1, map[string]any{"role": "trainer", "address": "127.0.0.9"}},
		roleGroup{"c", 1, map[string]any{"role": "trainer", "address": "127.0.0.2"}},
	).register()
	j.waitFirstTry(3)
	want := []string{"0 127.0.0.2", "1 127.0.0.9", "2 127.0.0.10"}
	if got := slices.Sorted(slices.Values(j.lines("order"))); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
