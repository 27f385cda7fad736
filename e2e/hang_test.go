package e2e

import (
	"testing"

	"nomad-driver-elastic/internal/core/run"
)

// Only rank 0 prints, and it is rank 1 that gets stuck. The script knows nothing of this driver but its generation.
const stuckLoader = `
import os, time, torch, torch.distributed as dist
print("starting")
dist.init_process_group("gloo")
def next_batch(step):
    if step == 5 and dist.get_rank() == 1 and os.environ["ELASTIC_GENERATION"] == "1":
        time.sleep(3600)
    return torch.ones(8)
for step in range(10):
    dist.all_reduce(next_batch(step))
    if dist.get_rank() == 0:
        print(f"step {step}")
dist.destroy_process_group()
`

func TestHangIsFoundFromOutputAndNamesTheStuckRank(t *testing.T) {
	t.Parallel()
	heavy(t)
	j := sharedCluster(t).run(spec{
		Count: 3, Framework: "torch", Interpreter: pythonEnv(t, "torch"), Script: stuckLoader, Config: `hang_timeout = "5s"`,
	})
	for _, alloc := range j.waitComplete(3) {
		must(t, containsAll(j.events(alloc.ID), "rank 1 on client-", "hung in generation 1: no progress for", "in next_batch (worker-script:7)"))
	}
	record, err := j.record()
	must(t, err)
	if record.Restarts != 1 || record.Causes[run.CauseHang] != 1 {
		t.Errorf("run = %s", describeRun(record))
	}
	must(t, containsAll(record.LastFailure.Detail, "line 10, in <module>"))
}

func TestStaleHeartbeatIsAHangWhateverIsPrinted(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Count: 2, Interpreter: plainPython(t), Config: "hang_timeout = \"3s\"\nmax_restarts = 0", Script: `
import itertools, os, pathlib, time
def retry_forever():
    while True:
        print("retrying", time.time())
        time.sleep(0.1)
for step in itertools.count():
    pathlib.Path(os.environ["ELASTIC_HEARTBEAT_FILE"]).touch()
    if step == 3 and os.environ["ELASTIC_RANK"] == "1":
        retry_forever()
    time.sleep(0.1)
`})
	for _, alloc := range j.waitFailed(2) {
		must(t, containsAll(j.events(alloc.ID), "rank 1 on client-", "hung", "in retry_forever"))
	}
}

func TestStartThatNeverEndsIsAHang(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{
		Config: "hang_timeout = \"1s\"\nstart_timeout = \"3s\"\nmax_restarts = 0", Script: "echo mounting the data set; sleep 3600",
	})
	j.waitFailed(1)
	must(t, containsAll(j.events(), "hung", "its last line was: mounting the data set"))
}

// Each pause is over twice the hang_timeout. Rank 1 waits, silently, while rank 0 saves.
const slowStartAndCheckpoint = `
import os, pathlib, time
first, saved = os.environ["ELASTIC_RANK"] == "0", pathlib.Path(os.environ["SHARED"], "saved")
def train():
    for step in range(10):
        if os.getenv("BEAT"):
            pathlib.Path(os.environ["ELASTIC_HEARTBEAT_FILE"]).touch()
        if first:
            print("step", step)
        time.sleep(0.1)
print("Trainer 2.0: batch size 8")
print("compiling")
time.sleep(7)
train()
if first:
    with open("checkpoint", "wb") as file:
        for _ in range(70):
            file.write(bytes(100_000))
            time.sleep(0.1)
    saved.touch()
while not saved.exists():
    time.sleep(0.1)
train()
`

func TestSlowStartAndLongCheckpointAreNoHang(t *testing.T) {
	t.Parallel()
	for name, beat := range map[string]string{"output": "", "heartbeat": "1"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sharedCluster(t).run(spec{
				Count: 2, Interpreter: plainPython(t), Script: slowStartAndCheckpoint, Env: map[string]string{"BEAT": beat},
				Config: "hang_timeout = \"3s\"\nmax_restarts = 0",
			}).waitComplete(2)
		})
	}
}
