package worker

import (
	"testing"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

func hangRig(t *testing.T, workers int, given files) *rig {
	job := python(t)
	job.HangTimeout = time.Second
	r := newRig(t, workers, job, given)
	r.start(0)
	return r
}

func TestStuckWorkerIsPreferredToOneThatWaits(t *testing.T) {
	r := hangRig(t, 2, files{
		"torch/distributed/c10d.py": "import time\ndef all_reduce():\n    time.sleep(600)\n",
		"train.py": `
import os, socket
from torch.distributed.c10d import all_reduce
def read_batch():
    a, b = socket.socketpair()
    while True:  # neither a busy processor nor a busy socket is progress
        os.write(a.fileno(), b"x" * 4096)
        os.read(b.fileno(), 4096)
if os.environ["RANK"] == "1":
    for step in range(5):
        print("step", step)
    read_batch()
all_reduce()
`})
	r.await("quiet", func(s run.Workers) bool { return s.Quiet && !s.Starting })
	f := r.stopped(run.Stop{Grace: patience, Hung: true}).Failure
	if !f.Hung || f.Rank != 1 || f.Symptom {
		t.Errorf("failure = %#v", f)
	}
	must(t, containsAll(f.Summary, "no progress for", "in read_batch (train.py:"))
	must(t, containsAll(f.Detail, "line 12, in <module>"))
}

func TestSuspendedWorkerIsNamed(t *testing.T) {
	r := hangRig(t, 1, files{"train.py": `
import os, signal
os.utime(os.environ["ELASTIC_HEARTBEAT_FILE"])
os.kill(os.getpid(), signal.SIGSTOP)
`})
	r.await("a stale heartbeat", func(s run.Workers) bool { return s.Stalled })
	must(t, containsAll(r.stopped(run.Stop{Hung: true}).Failure.Summary, "suspended"))
}

func TestCheckpointIsSeenAsSaving(t *testing.T) {
	r := hangRig(t, 1, files{"train.py": `
import os, time
os.utime(os.environ["ELASTIC_HEARTBEAT_FILE"])
if os.fork() == 0:
    with open("checkpoint", "wb") as file:
        while not os.path.exists("enough"):
            file.write(bytes(65536))
            time.sleep(0.02)
time.sleep(600)
`})
	r.await("saving", func(s run.Workers) bool { return s.Saving && !s.Stalled })
	r.create("enough")
	r.await("a hang after it", func(s run.Workers) bool { return s.Stalled && !s.Saving })
}
