package worker

import (
	"strings"
	"testing"

	"nomad-driver-elastic/internal/core/run"
)

// Rank 1 raises and is slow to exit. Rank 0 dies of that at once.
const slowCulprit = `
import atexit, os, time
if os.environ["RANK"] == "1":
    atexit.register(lambda: (open("raised", "w"), time.sleep(%s)))
    raise ValueError("bad batch")
while not os.path.exists("raised"):
    time.sleep(0.01)
raise ConnectionResetError(104, "Connection reset by peer")
`

func TestCulpritThatExitsAfterItsVictimIsBlamed(t *testing.T) {
	for name, c := range map[string]struct {
		sleep, signal string
		code          int
	}{"it exits": {sleep: "1", code: 1}, "it never exits": {sleep: "600", signal: "SIGTERM", code: 143}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2, python(t), files{"train.py": strings.Replace(slowCulprit, "%s", c.sleep, 1)})
			r.start(0)
			if f := r.awaitFailure(); f.Rank == 0 && !f.Symptom {
				t.Errorf("the victim's failure = %#v", f)
			}
			f := r.stopped(run.Stop{Grace: patience, Failed: true}).Failure
			if f.Rank != 1 || f.ExitCode != c.code || f.Signal != c.signal || f.Symptom || f.Summary != "ValueError: bad batch" {
				t.Errorf("failure = %#v", f)
			}
			must(t, containsAll(f.Detail, "Traceback", `train.py", line 5`))
		})
	}
}

func TestLoggedErrorIsNotBlamed(t *testing.T) {
	r := newRig(t, 1, python(t), files{"train.py": `
import itertools, time, traceback
try:
    raise ValueError("skipped a batch")
except ValueError:
    traceback.print_exc()
for step in itertools.count():
    print("step", step)
    time.sleep(0.05)
`})
	r.start(0)
	r.awaitText("stdout", "step 0")
	if f := r.stopped(run.Stop{Grace: patience, Failed: true}).Failure; f != nil {
		t.Errorf("failure = %#v", f)
	}
}

func TestErrorFileWinsOverOutput(t *testing.T) {
	r := newRig(t, 1, shell(`echo '{"message": {"message": "KeyError: 3"}}' > "$TORCHELASTIC_ERROR_FILE"; echo bye; exit 1`), nil)
	r.start(0)
	if f := r.awaitEnd().Failure; f.Summary != "KeyError: 3" || f.At.IsZero() {
		t.Errorf("failure = %#v", f)
	}
}

func TestSignalIsNamed(t *testing.T) {
	r := newRig(t, 1, shell(`printf 'step 1\r\033[31mstep \377 2'; kill -KILL $$`), nil)
	r.start(0)
	if f := r.awaitEnd().Failure; f.Signal != "SIGKILL" || f.Summary != "its last line was: step \uFFFD 2" || f.Symptom {
		t.Errorf("failure = %#v", f)
	}
}
