package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// coldAndPreloaded runs a PyTorch test twice. It gets the HCL value of preload.
func coldAndPreloaded(t *testing.T, test func(t *testing.T, preload string)) {
	t.Parallel()
	for name, preload := range map[string]string{"cold": `[]`, "preload": `["torch"]`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			heavy(t)
			test(t, preload)
		})
	}
}

// The demo scales example/state from 2 to 4 to 2 members, and kills rank 0's member.
func TestDemoTrainsThroughResizesAndAKill(t *testing.T) {
	coldAndPreloaded(t, func(t *testing.T, preload string) {
		output, err := exec.Command("make", "-C", repo, "demo", fmt.Sprintf("DEMOFLAGS=-preload=%t", preload != `[]`)).CombinedOutput()
		defer func() {
			if t.Failed() {
				t.Logf("the demo's output:\n%s", output)
			}
		}()
		must(t, err)

		// Each verdict has what the agents said, and then what the script's own output shows.
		verdict := `(?:has no training state.*|from the members' memory; (\d+) steps? lost)\. Steps repeated in the log: (\d+), on (\d+) workers`
		var sizes []string
		for i, m := range regexp.MustCompile(verdict).FindAllStringSubmatch(string(output), -1) {
			sizes = append(sizes, m[3])
			lost, _ := strconv.Atoi(m[1])
			repeated, _ := strconv.Atoi(m[2])
			most := 0
			if killed := i == 3; killed {
				most = 1
			}
			if resumed := m[1] != ""; resumed != (i > 0) || max(lost, repeated) > most {
				t.Errorf("scene %d may lose %d steps, and ended with %q", i+1, most, m[0])
			}
		}
		if want := []string{"2", "4", "2", "2"}; !slices.Equal(sizes, want) {
			t.Errorf("trained on %v workers, want %v", sizes, want)
		}
		var losses []float64
		for _, m := range regexp.MustCompile(`step \d+ loss (\S+)`).FindAllStringSubmatch(string(output), -1) {
			loss, _ := strconv.ParseFloat(m[1], 64)
			losses = append(losses, loss)
		}
		// A model that began again would be back at its first loss.
		if len(losses) < 2 || slices.Max(losses[len(losses)/2:]) > 0.75*losses[0] {
			t.Errorf("the loss did not fall and stay down: %v", losses)
		}
		must(t, containsAll(string(output), "Generation 4 resumes", "==> Done"))
	})
}

func TestStateExampleRunsToItsEnd(t *testing.T) {
	t.Parallel()
	heavy(t)
	j := sharedCluster(t).example("state/job.nomad.hcl", "python="+pythonEnv(t, "torch"), "steps=20", "preload=[]")
	j.waitFirstTry(2)
	j.waitLog("step 19 loss", "on 2 workers")
}

func TestServiceExampleCheckpointsWhenStopped(t *testing.T) {
	t.Parallel()
	heavy(t)
	checkpoints := openDir(t)
	j := sharedCluster(t).example("pytorch/service.nomad.hcl", "python="+pythonEnv(t, "torch"), "checkpoints="+checkpoints)
	j.waitLog("step 10 loss", "on 2 workers")
	j.stop(false)
	j.waitComplete(2)

	j.waitLog("stopped at step")
	step, _ := strconv.Atoi(regexp.MustCompile(`stopped at step (\d+)`).FindStringSubmatch(j.logs())[1])
	_, err := os.Stat(filepath.Join(checkpoints, fmt.Sprintf("step-%09d.pt", step)))
	must(t, err)
}

func TestUnequalMembersGetRanksAndAllReduce(t *testing.T) {
	coldAndPreloaded(t, func(t *testing.T, preload string) {
		jobspec := "job \"unequal\" {\ntype = \"batch\"\n"
		for _, nproc := range []int{2, 1, 3} {
			jobspec += fmt.Sprintf(`group "of-%d" {
				restart { attempts = 0 }
				reschedule { attempts = 0 }
				task "train" {
					driver = "elastic"
					resources { memory = 2048 }
					config {
						command = %q
						args    = ["-c", %s]
						nproc   = %[1]d
						preload = %[4]s
					}
				}
			}
			`, nproc, pythonEnv(t, "torch"), hclString(`
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([10 ** dist.get_rank()])
dist.all_reduce(total)
with open(os.environ["SHARED"] + "/results", "a") as out:
    print(dist.get_rank(), dist.get_world_size(), total.item(), os.environ["LOCAL_RANK"], os.environ["LOCAL_WORLD_SIZE"], file=out)
dist.barrier()
dist.destroy_process_group()
`), preload)
		}
		j := sharedCluster(t).submit(jobspec + "}\n")
		j.waitComplete(3)

		run, err := j.record()
		must(t, err)
		var want []string
		for _, seat := range run.Generation.Seats {
			for local := range seat.Workers {
				want = append(want, fmt.Sprintf("%d 6 111111 %d %d", len(want), local, seat.Workers))
			}
		}
		if got := slices.Sorted(slices.Values(j.lines("results"))); len(got) != 6 || !slices.Equal(got, want) {
			t.Errorf("rank, world, sum, local rank and local size are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	})
}

// Rank 0 ignores the stop signal, so every resize ends with it crashing on a peer that has vanished.
const crashesWithoutPeers = `
import os, signal, time, torch, torch.distributed as dist
def note(name):
    with open(f"{os.environ['SHARED']}/{name}-{os.environ['ELASTIC_GENERATION']}", "a") as out:
        print(os.environ["RANK"], file=out)
dist.init_process_group("gloo")
if dist.get_rank() == 0:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
note("up")
try:
    done = torch.zeros(1)
    while not done.item():
        time.sleep(0.1)
        done += os.path.exists(os.environ["SHARED"] + "/done")
        dist.all_reduce(done)
    dist.barrier()
except RuntimeError:
    note("crashed")
    os._exit(1)
os._exit(0)
`

func TestResizesCostNoRestart(t *testing.T) {
	coldAndPreloaded(t, func(t *testing.T, preload string) {
		j := sharedCluster(t).run(spec{
			Count: 2, Framework: "torch", Interpreter: pythonEnv(t, "torch"), Script: crashesWithoutPeers,
			Config: "max_restarts = 0\npreload = " + preload, Task: `kill_timeout = "45s"`,
		})
		g := j.waitGeneration(0, 2)
		for _, count := range []int{4, 2, 4, 2, 4, 2} {
			before := g.Number
			j.waitLines(fmt.Sprint("up-", before), len(g.Seats))
			j.scale(count)
			g = j.waitGeneration(before, count)
			if len(j.lines(fmt.Sprint("crashed-", before))) == 0 {
				t.Errorf("no worker of generation %d exited 1, so the resize proves nothing", before)
			}
		}
		j.finish()
		j.waitComplete(8)
		if run, err := j.record(); err != nil || run.Restarts != 0 || run.Phase != "succeeded" {
			t.Errorf("the run is %s (%v)", describeRun(run), err)
		}
	})
}

func TestRestartBudgetIsSpentExactly(t *testing.T) {
	coldAndPreloaded(t, func(t *testing.T, preload string) {
		j := sharedCluster(t).run(spec{
			Count: 2, Framework: "torch", Interpreter: pythonEnv(t, "torch"), Config: "max_restarts = 2\npreload = " + preload,
			Script: `
import os, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    with open(os.environ["SHARED"] + "/starts", "a") as out:
        print(os.environ["TORCHELASTIC_RESTART_COUNT"], file=out)
    os._exit(7)
dist.barrier()
`})
		for _, alloc := range j.waitFailed(2) {
			must(t, containsAll(j.lastEvent(alloc.ID, "Terminated"), "rank 1", "exited 7"))
		}
		if starts := j.lines("starts"); !slices.Equal(starts, []string{"0", "1", "2"}) {
			t.Errorf("the worker was started with restart counts %q, want 0, 1 and 2", starts)
		}
	})
}
