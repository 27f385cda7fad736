package e2e

import (
	"slices"
	"strings"
	"testing"
)

func TestBadConfigFailsAtOnce(t *testing.T) {
	t.Parallel()
	for _, bad := range []string{
		`np = "4:2"`, `np = "0"`, `np = "a"`, `np = "2:"`, `np = -1`,
		`nproc = -2`, `np_step = -3`, `max_restarts = -4`, `lease = "-5s"`,
		`framework = "torhc"`, `stop_signal = "SIGNOPE"`,
		`command = "no-such-program"`, `work_dir = "no/such/dir"`,
	} {
		field, value, _ := strings.Cut(bad, " = ")
		t.Run(field, func(t *testing.T) {
			t.Parallel()
			// Nomad would restart the task for an hour if the driver took the error for a passing one.
			// A second member never comes, so the error cannot wait for a generation either.
			config := bad
			if field != "np" {
				config += "\nnp = 2"
			}
			j := sharedCluster(t).run(spec{Config: config, Script: notesItsStart, Group: "restart {\nattempts = 1\ndelay = \"1h\"\ninterval = \"24h\"\n}"})
			j.waitFailed(1)
			must(t, containsAll(j.events(), field, strings.Trim(value, `"`)))
		})
	}
}

func TestConfigWithoutCommandFails(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).prepare(spec{})
	delete(j.Spec.TaskGroups[0].Tasks[0].Config, "command")
	j.register().waitFailed(1)
	must(t, containsAll(j.events(), "command", "required"))
}

func TestMembersThatDisagreeOnNPFail(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	j := c.prepare(spec{Config: `np = "2:3"`, Script: notesItsStart + untilDone})
	other := c.prepare(spec{Config: `np = "2:4"`, Script: untilDone}).Spec.TaskGroups[0]
	other.Name = new("others")
	j.Spec.TaskGroups = append(j.Spec.TaskGroups, other)
	j.register()

	for _, alloc := range j.waitFailed(2) {
		must(t, containsAll(j.events(alloc.ID), `np = "2:3"`, `np = "2:4"`))
	}
	if starts := j.lines("starts"); len(starts) > 0 {
		t.Errorf("workers were started: %q", starts)
	}
}

func TestLooseSpellingIsAccepted(t *testing.T) {
	t.Parallel()
	for name, np := range map[string]string{"spaces": `" 1 : 2 "`, "number": `1`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j := sharedCluster(t).run(spec{
				Framework: "Torch", Config: "stop_signal = \"sigUsr1\"\nnp = " + np, Task: `kill_timeout = "45s"`,
				Script: `trap 'echo got USR1; exit 0' USR1; echo "torch rank $RANK of $WORLD_SIZE"; ` + untilDone,
			})
			j.waitLog("torch rank 0 of 1")
			j.stop(false)
			j.waitLog("got USR1")
		})
	}
}

func TestOddJobNamesWork(t *testing.T) {
	t.Parallel()
	// Nomad allows a space in a job's name, but not in its ID.
	for id, name := range map[string]string{"team/run/1": "team/run/1", "обучение-模型": "my training run", "a%2Fb?c#d": "odd"} {
		t.Run(id, func(t *testing.T) {
			t.Parallel()
			j := sharedCluster(t).prepare(spec{ID: id, Count: 2, Script: notesItsStart})
			j.Spec.Name = &name
			j.register().waitComplete(2)
			if starts := j.lines("starts"); len(starts) != 2 {
				t.Errorf("workers were started as %q", starts)
			}
		})
	}
}

func TestJobsWithSimilarNamesStayApart(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	train := c.run(spec{ID: "train", Config: `np = "1:9"`, Script: notesItsStart + untilDone})
	g := train.waitGeneration(0, 1)
	pids := train.workerPids(g.Seats...)

	for _, id := range []string{"train2", "train/members"} {
		other := c.run(spec{ID: id, Count: 2, Script: notesItsStart, Env: map[string]string{"NOMAD_JOB_ID": "train", "NOMAD_JOB_NAME": "train"}})
		other.waitComplete(2)
		if starts := slices.Sorted(slices.Values(other.lines("starts"))); !slices.Equal(starts, []string{"1 0 0", "1 1 0"}) {
			t.Errorf("%s started generation, rank and restart count %q", id, starts)
		}
		other.stop(true)
	}

	if now := train.waitGeneration(0, 1); now.Number != g.Number || !slices.Equal(train.workerPids(now.Seats...), pids) {
		t.Errorf("train went from generation %d to %d, or its worker changed", g.Number, now.Number)
	}
	train.finish()
	train.waitComplete(1)
}

func TestUserVariablesWinOverDefaultsButNotRanks(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{
		Framework: "torch", Config: "nproc = 2",
		Env:    map[string]string{"GLOO_SOCKET_IFNAME": "mine0", "OMP_NUM_THREADS": "7", "RANK": "99", "WORLD_SIZE": "99", "LOCAL_RANK": "99", "ELASTIC_RANK": "99"},
		Script: `echo "$GLOO_SOCKET_IFNAME $OMP_NUM_THREADS $RANK $LOCAL_RANK $ELASTIC_RANK $WORLD_SIZE" >> "$SHARED/seen"`,
	})
	j.waitComplete(1)
	if got, want := slices.Sorted(slices.Values(j.lines("seen"))), []string{"mine0 7 0 0 0 2", "mine0 7 1 1 1 2"}; !slices.Equal(got, want) {
		t.Errorf("the workers saw %q, want %q", got, want)
	}
}
