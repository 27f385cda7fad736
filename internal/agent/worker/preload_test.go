package worker

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/host/proc"
)

// heavy stands for a framework. It records each process that imports it.
const heavy = `
import os
with open("imports", "a") as file:
    file.write(f"{os.getpid()}\n")
os.environ["SET_BY_HEAVY"] = "yes"
`

const portrait = `
import heavy, json, os, signal, subprocess, sys, threading
main = sys.modules["__main__"]
print(json.dumps({
    "name": __name__, "file": globals().get("__file__"), "package": __package__, "loader": type(__loader__).__name__,
    "spec": __spec__ and __spec__.name, "globals": sorted(vars(main)), "argv": sys.argv, "path": sys.path,
    "orig_argv": getattr(sys, "orig_argv", None), "flags": str(sys.flags), "cwd": os.getcwd(), "stdin": sys.stdin.read(),
    "environ": dict(os.environ), "getitem": type(os.environ).__getitem__.__qualname__,
    "c_environ": subprocess.getoutput("echo $RANK $PYTHONPATH"), "descriptors": [os.path.realpath(f"/proc/self/fd/{n}").split("/")[-1].split(":")[0] for n in range(8)],
    "handlers": [str(signal.getsignal(s)) for s in range(1, 32)], "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
    "threads": threading.active_count(), "leader": os.getpgid(0) == os.getpid(), "comm": open("/proc/self/comm").read(),
    "sitecustomize": getattr(sys.modules.get("sitecustomize"), "__file__", None), "caller": sys._getframe().f_back is None,
}, indent=0, sort_keys=True))
`

const pools = `
import heavy, multiprocessing, os
def rank(n):
    return n, os.environ["RANK"], __name__
if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(method, pool.map(rank, [1, 2]))
`

func (r *rig) awaitWarm() {
	r.t.Helper()
	r.await("warm interpreters", func(s run.Workers) bool { return !s.Warming })
}

var varies = regexp.MustCompile(`generation-1-\w+|MASTER_PORT": "\d+|ELASTIC_SANDBOX": "\d+`)

func TestWarmStartLooksCold(t *testing.T) {
	for name, c := range map[string]struct {
		job    jobspec.Config
		script string
		env    map[string]string
		signal syscall.Signal
		want   string
	}{
		"script":           {job: python(t, "train.py", "--lr", "a b", ""), script: portrait, want: `"a b"`},
		"module":           {job: python(t, "-X", "utf8", "-Bm", "train", "-c"), script: portrait, want: `"spec": "train"`},
		"command":          {job: python(t, "-c", "import train", "x"), script: portrait, want: `"-c"`},
		"shebang":          {job: jobspec.Config{Command: "./train.py"}, script: "#!/usr/bin/env python3" + portrait, want: `"__main__"`},
		"placeholder":      {job: python(t, "train.py", "--rank=@{rank}"), script: portrait, want: `"--rank=3"`},
		"sitecustomize":    {job: python(t), script: portrait, env: map[string]string{"PYTHONPATH": "lib"}, want: "lib/sitecustomize.py"},
		"empty PYTHONPATH": {job: python(t), script: portrait, env: map[string]string{"PYTHONPATH": ""}, want: `"PYTHONPATH": ""`},
		"multiprocessing":  {job: python(t), script: pools, want: "spawn [(1, '3', '__mp_main__')"},
		"exit code":        {job: python(t), script: "import atexit, heavy\natexit.register(print, 'last')\nraise SystemExit(9)", want: "code 9"},
		"traceback":        {job: python(t), script: "import heavy\ndef f():\n    1 / 0\nf()", want: "ZeroDivisionError"},
		"SIGTERM":          {job: python(t), script: "import heavy, time\nprint('up'); time.sleep(60)", signal: syscall.SIGTERM, want: "SIGTERM"},
		"SIGINT": {job: python(t), signal: syscall.SIGINT, want: "interrupted",
			script: "import heavy, time\ntry:\n    print('up'); time.sleep(60)\nexcept KeyboardInterrupt:\n    print('interrupted')"},
	} {
		t.Run(name, func(t *testing.T) {
			seen := map[string]string{}
			for mode, preload := range map[string][]string{"cold": nil, "warm": {"heavy"}} {
				t.Run(mode, func(t *testing.T) {
					job := c.job
					job.Preload = preload
					r := newRig(t, 1, job, files{"train.py": c.script, "heavy.py": heavy, "lib/sitecustomize.py": ""}, func(config *Config) {
						for name, value := range c.env {
							config.Task.Env[name] = value
						}
					})
					r.awaitWarm()
					early := r.read("imports")
					r.start(3)
					if c.signal != 0 {
						r.awaitText("stdout", "up")
						r.Signal(c.signal)
					}
					f := r.awaitEnd().Failure
					r.Close()
					if preload != nil && (early == "" || strings.Count(r.read("imports"), early) != 1 || r.notified() != "") {
						t.Fatalf("it was not warm: imported by %q, then %q; events: %s", early, r.read("imports"), r.notified())
					}
					text := r.read("stdout") + r.read("stderr")
					if f != nil {
						text += fmt.Sprintf("code %d %s %s", f.ExitCode, f.Signal, f.Summary)
					}
					seen[mode] = varies.ReplaceAllString(strings.ReplaceAll(text, r.dir, "DIR"), "")
				})
			}
			must(t, containsAll(seen["cold"], c.want))
			if diff := cmp.Diff(seen["cold"], seen["warm"]); diff != "" {
				t.Errorf("-cold +warm\n%s", diff)
			}
		})
	}
}

func preloadRig(t *testing.T, job jobspec.Config, given files, modules ...string) *rig {
	job.Preload = modules
	given["heavy.py"] = heavy
	return newRig(t, 1, job, given)
}

// runWarm runs a generation that must succeed, and says whether its worker had imported heavy beforehand.
func (r *rig) runWarm(firstRank int) bool {
	r.t.Helper()
	r.awaitWarm()
	early := strings.Fields(r.read("imports"))
	r.start(firstRank)
	if state := r.awaitEnd(); !state.Succeeded {
		r.t.Fatalf("failure = %#v", state.Failure)
	}
	pid := r.read("pid")
	return len(early) > 0 && early[len(early)-1] == pid && strings.Count("\n"+r.read("imports"), "\n"+pid+"\n") == 1
}

const notePid = "import heavy, os\nopen('pid', 'w').write(str(os.getpid()))\n"

func TestEveryGenerationIsWarmAndRunsTodaysScript(t *testing.T) {
	r := preloadRig(t, python(t), files{}, "heavy")
	for generation := range 3 {
		r.awaitWarm()
		module := fmt.Sprint("late", generation)
		must(t, os.WriteFile(r.path(module+".py"), []byte("print('from', __name__)"), 0o644))
		must(t, os.WriteFile(r.path("train.py"), []byte(notePid+"import "+module), 0o644))
		if !r.runWarm(generation) {
			t.Fatalf("generation %d was cold: %s", generation+1, r.notified())
		}
		r.awaitText("stdout", fmt.Sprintf("[rank %d] from %s", generation, module))
	}
}

func TestModuleThatReadsARankSeesTheRightOne(t *testing.T) {
	for _, read := range []string{`os.environ["RANK"]`, `os.getenv("RANK", "0")`, `dict(os.environ).get("RANK")`, `os.environb[b"RANK"].decode()`} {
		t.Run(read, func(t *testing.T) {
			r := preloadRig(t, python(t), files{
				"ranks.py":  "import os\nRANK = " + read,
				"config.py": "import heavy\nfrom ranks import RANK",
				"train.py":  notePid + "import config\nprint('sees', config.RANK)",
			}, "config")
			for _, rank := range []int{2, 5} {
				if !r.runWarm(rank) {
					t.Errorf("what the module imports is no longer preloaded: %s", r.notified())
				}
				r.awaitText("stdout", fmt.Sprintf("[rank %d] sees %d", rank, rank))
			}
			r.awaitEvent("Module config is not preloaded", "when it is imported")
		})
	}
}

func TestWarmingFailureMeansAColdStart(t *testing.T) {
	for name, c := range map[string]struct {
		job          jobspec.Config
		module, want string
	}{
		"import error":    {python(t), "raise RuntimeError('no licence')", "RuntimeError: no licence"},
		"crash":           {python(t), "import os\nos._exit(4)", "the interpreter exited 4"},
		"endless import":  {python(t), "import time\ntime.sleep(600)", "within start_timeout"},
		"isolated Python": {python(t, "-E", "train.py"), "", "does not load sitecustomize"},
		"not Python":      {shell("exec python3 train.py"), "", `"/bin/sh" is neither Python`},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "endless import" {
				c.job.StartTimeout = 3 * time.Second
			}
			r := preloadRig(t, c.job, files{"odd.py": c.module, "train.py": notePid + "print('ran as', os.getenv('RANK'))"}, "odd")
			r.awaitWarm()
			if r.read("pid") != "" {
				t.Fatal("the script ran before its generation")
			}
			r.awaitEvent("cold", c.want)
			r.runWarm(1)
			r.awaitText("stdout", "ran as 1")
		})
	}
}

func TestStartDoesNotWaitForWarming(t *testing.T) {
	const untilGo = "import os, time\nopen('importing', 'w').write('now')\nwhile not os.path.exists('go'):\n    time.sleep(0.01)\n"
	for name, rest := range map[string]string{"clean": "RANK = '4'", "reads its rank": "RANK = os.environ['RANK']"} {
		t.Run(name, func(t *testing.T) {
			r := preloadRig(t, python(t), files{"slow.py": untilGo + rest, "train.py": "import slow\nprint('sees', slow.RANK)"}, "slow")
			r.awaitText("importing", "now")
			r.start(4)
			r.awaitText("logs/workerlog.0", "rank 4")
			r.create("go")
			if state := r.awaitEnd(); !state.Succeeded {
				t.Fatalf("failure = %#v", state.Failure)
			}
			r.awaitText("stdout", "[rank 4] sees 4")
		})
	}
}

func TestWaitingInterpreterCanBeLost(t *testing.T) {
	r := preloadRig(t, python(t), files{"train.py": notePid}, "heavy")
	r.awaitWarm()
	for _, pid := range proc.Tree(os.Getpid()) {
		if proc.IsWaitingInterpreter(pid) {
			must(t, syscall.Kill(pid, syscall.SIGKILL))
		}
	}
	r.awaitEvent("killed by SIGKILL")
	if r.runWarm(0) || !r.runWarm(0) {
		t.Errorf("want one cold start, then a warm one: %s", r.notified())
	}
}
