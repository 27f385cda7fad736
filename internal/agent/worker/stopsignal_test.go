package worker

import (
	"strings"
	"testing"

	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
)

// checkpointer needs its loader for the save, and logs each signal that it hears.
const checkpointer = `
import multiprocessing, signal, sys, time
def note(text):
    with open("notes", "a") as file:
        file.write(text + "\n")
def load(pipe):
    signal.signal(signal.SIGTERM, lambda *_: note("the loader was signalled"))
    while True:
        pipe.send(pipe.recv())
if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    loader = multiprocessing.get_context(sys.argv[1]).Process(target=load, args=[theirs])
    loader.start()
    heard = []
    signal.signal(signal.SIGTERM, lambda *_: (note("heard"), heard.append(1)))
    ours.send("up"), note(ours.recv())
    while not heard:
        time.sleep(0.01)
    time.sleep(0.2)
    print("progress " * 20000)
    ours.send("saved"), note(ours.recv())
    loader.kill()
    print("goodbye")
`

const (
	capturingWrapper = `
import subprocess, sys
print(subprocess.run(sys.argv[1:], capture_output=True, text=True).stdout)`
	forwardingWrapper = `
import signal, subprocess, sys
child = subprocess.Popen(sys.argv[1:], start_new_session=True)
signal.signal(signal.SIGTERM, lambda *_: child.terminate())
child.wait()`
)

func bash(script string) jobspec.Config {
	return jobspec.Config{Command: "bash", Args: []string{"-c", script}}
}

func TestScriptHearsTheStopSignalOnce(t *testing.T) {
	const train, trapped = "python3 train.py fork", "echo trapped >> notes; exit"
	for name, c := range map[string]struct {
		job  jobspec.Config
		then string
	}{
		"direct":             {job: python(t, "train.py", "fork")},
		"spawned loader":     {job: python(t, "train.py", "spawn")},
		"fork server":        {job: python(t, "train.py", "forkserver")},
		"next command":       {job: shell(train + "; echo next >> notes")},
		"retry loop":         {job: bash("while true; do " + train + "; done")},
		"pipeline":           {job: bash(train + " 2>&1 | tee log")},
		"trap":               {bash("trap '" + trapped + "' TERM; " + train + "; echo next >> notes"), "trapped\n"},
		"exit trap":          {bash("trap '" + trapped + "' EXIT; " + train), "trapped\n"},
		"forwarding trap":    {bash("trap 'kill $!; wait; " + trapped + "' TERM; " + train + " & wait"), "trapped\n"},
		"trap for the group": {bash("trap 'trap : TERM; kill 0; " + trapped + "' TERM; " + train + " & wait"), "trapped\n"},
		"nested shells":      {shell(`bash -c "trap 'sleep 0.2; ` + trapped + `' TERM; ` + train + `"; true`), "trapped\n"},
		"timeout":            {job: shell("exec timeout 600 " + train)},
		"capturing Python":   {job: python(t, "-c", capturingWrapper, "bash", "-c", train+"; true")},
		"forwarding Python":  {job: python(t, "-c", forwardingWrapper, "python3", "train.py", "fork")},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, c.job, files{"train.py": checkpointer})
			r.start(0)
			r.awaitText("notes", "up")
			if state := r.stopped(run.Stop{Grace: 2 * patience}); state.Succeeded || state.Failure != nil {
				t.Errorf("state = %+v, failure = %#v", state, state.Failure)
			}
			if got, want := r.read("notes"), "up\nheard\nsaved\n"+c.then; got != want {
				t.Errorf("notes = %q, want %q", got, want)
			}
			r.awaitText("logs/workerlog.0", "goodbye")
		})
	}
}

func TestTrapRunsWhenTheScriptHasNoHandler(t *testing.T) {
	const script = `
import signal, time
signal.signal(signal.SIGUSR1, lambda *_: (print("saved"), exit()))
print("up")
time.sleep(600)`
	for line, saves := range map[string]bool{
		`trap 'echo trapped' TERM; python3 train.py`:                             false,
		`trap 'kill -USR1 $!; wait; echo trapped' TERM; python3 train.py & wait`: true,
	} {
		t.Run(line, func(t *testing.T) {
			r := newRig(t, 1, bash(line), files{"train.py": script})
			r.start(0)
			r.awaitText("stdout", "up")
			r.stopped(run.Stop{Grace: 2 * patience})
			r.awaitText("stdout", "trapped")
			if strings.Contains(r.read("stdout"), "saved") != saves {
				t.Error(r.read("stdout"))
			}
		})
	}
}
