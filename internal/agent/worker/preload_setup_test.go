package worker

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/core/run"
)

var openingSeeds = flag.Int("openings", 15, "how many random scripts to run warm")

// libraries stand for installed ones. Each keeps in SAW what it found when it was imported.
var libraries = files{
	"site-packages/reader.py": "import os\nSAW = os.environ.get('OPTION')",
	"site-packages/lister.py": "import os\nSAW = {k: v for k, v in os.environ.items() if k.startswith('OPT')}",
	"site-packages/copier.py": "import os\nENV = os.environ.copy()\ndef __getattr__(name):\n    if name != 'SAW':\n        raise AttributeError(name)\n    return ENV.get('OPTION'), ENV.get('RANK')",
	"site-packages/setter.py": "import os\nos.environ.setdefault('OPTION', 'by setter')\nSAW = os.environ['OPTION']",
	"site-packages/ranked.py": "import os, reader\nSAW = [v + '!' for k, v in os.environ.items() if k == 'RANK']",
	"site-packages/placed.py": "import os\nSAW = os.path.basename(os.getcwd()) == 'sub'",
	"site-packages/knob.py":   "SAW = VALUE = 0\ndef turn(to):\n    global VALUE\n    VALUE = to\n    return to",
	"site-packages/turned.py": "import knob\nSAW = knob.VALUE",
	"site-packages/logger.py": "import logging\nSAW = logging.getLogger().level",
	"site-packages/drawer.py": "import random\nSAW = None\nrandom.random()",
	"site-packages/lazy/__init__.py": `
SAW = None
def __getattr__(name):
    if name != "part":
        raise AttributeError(name)
    return __import__("importlib").import_module("lazy.part")
def work():
    import reader
    return reader.SAW
def encrypt():
    import lazy.tls`,
	"site-packages/lazy/tls.py":  "import _ssl",
	"site-packages/lazy/part.py": "import os\nSAW = os.environ.get('OPTION')",
	"settings.py":                "import os\nos.environ['OPTION'] = 'by settings'\ndef apply(to):\n    os.environ['OPTION'] = to",
	"sub/reader.py":              "SAW = 'the other reader'",
}

// wantAsCold runs two warm generations, the second with what the first has taught, and compares
// what they print with a plain run. It returns how the second started.
func wantAsCold(t *testing.T, script string, preload ...string) run.Preload {
	t.Helper()
	given := maps.Clone(libraries)
	given["train.py"] = "import os, sys\n" + script + "\nprint('end')\n"
	job := python(t, "train.py", "typed")
	job.Preload = preload
	dir, cold := t.TempDir(), map[int][]byte{2: nil, 5: nil}
	given.write(t, dir)
	for rank := range cold {
		plain := exec.Command(job.Command, job.Args...)
		plain.Dir, plain.Env = dir, append(os.Environ(), "PYTHONPATH="+dir+"/site-packages", fmt.Sprint("RANK=", rank))
		var err error
		// The reaper of an earlier rig may take the exit status, so the last line stands for it.
		if cold[rank], err = plain.Output(); !strings.HasSuffix(string(cold[rank]), "end\n") {
			t.Fatalf("the cold start printed %q (%v)", cold[rank], err)
		}
	}
	r := newRig(t, 1, job, given, func(c *Config) { c.Task.Env["PYTHONPATH"] = c.WorkDir + "/site-packages" })
	for _, rank := range []int{2, 5} {
		want := cold[rank]
		r.awaitWarm()
		r.start(rank)
		if state := r.awaitEnd(); !state.Succeeded {
			t.Fatalf("failure = %#v", state.Failure)
		}
		prefix := fmt.Sprintf("[rank %d] ", rank)
		r.awaitText("stdout", prefix+"end")
		_, got, _ := strings.Cut(r.read("stdout"), prefix)
		// Set-up that shows only as the script runs makes it begin again.
		repeated, ends := strings.CutSuffix(strings.ReplaceAll(got, prefix, ""), string(want))
		if repeated != "" {
			r.awaitText("stderr", prefix+"[elastic] The script starts again")
		}
		if !ends || !strings.HasPrefix(string(want), repeated) {
			t.Fatalf("%s\nprints %q warm, and %q cold; events: %s", script, got, want, r.notified())
		}
	}
	state := r.State().Preload
	if state.Started != run.Warm {
		r.awaitEvent("cold")
	}
	return state
}

func TestSetUpBeforeAnImportHoldsOrTheStartSaysWhyNot(t *testing.T) {
	const seeReader, set = "import reader\nprint(reader.SAW)", "os.environ['OPTION'] = 'set'\n"
	for name, c := range map[string]struct{ script, why string }{
		"a library lists the environment":  {set + "import lister\nprint(lister.SAW)", ""},
		"a library copies the environment": {"import copier\nprint(copier.SAW)", ""},
		"a listing uses the rank":          {"import ranked\nprint(ranked.SAW)", "ranked reads RANK"},
		"a variable":                       {set + seeReader, ""},
		"a variable after the import":      {seeReader + "\n" + set + "print(os.environ['OPTION'])", ""},
		"a variable from an own module":    {"import settings\n" + seeReader, ""},
		"a variable from a library":        {"print(os.getenv('OPTION'))\nimport setter\n" + seeReader, ""},
		"a variable from an argument":      {"os.environ['OPTION'] = sys.argv[1]\n" + seeReader, ""},
		"a variable in main":               {"def main():\n    " + set + "    import reader\n    print(reader.SAW)\nif __name__ == '__main__':\n    main()", ""},
		"a variable from the rank":         {"os.environ['OPTION'] = os.environ['RANK']\n" + seeReader, "line 2 of train.py"},
		"a variable from a function":       {"import settings\nsettings.apply(str(os.getpid() > 0))\n" + seeReader, "line 4 of settings.py"},
		"a variable set out of sight":      {"_ = eval(\"os.environ.update(OPTION='hidden')\")\n" + seeReader, "has set OPTION"},
		"a variable before a lazy part":    {"import lazy\n" + set + "print(lazy.part.SAW, lazy.work())", ""},
		"a late variable and a lazy part":  {"import lazy\nos.environ['OPTION'] = str(os.getpid() > 0)\nprint(lazy.work())", "OPTION"},
		"the path":                         {"sys.path.insert(0, 'sub')\n" + seeReader, ""},
		"the directory":                    {"os.chdir('sub')\nimport placed\nprint(placed.SAW)", ""},
		"another library's attribute":      {"import knob\nknob.VALUE = 3\nimport turned\nprint(turned.SAW)", "line 3 of train.py"},
		"a call of another library":        {"import knob\nknob.turn(4)\nimport turned\nprint(turned.SAW)", "line 3 of train.py"},
		"a call whose result is kept":      {"import knob\nold = knob.turn(4)\nimport turned\nprint(turned.SAW)", "line 3 of train.py"},
		"logging":                          {"import logging\nlogging.basicConfig(level=5)\nimport logger\nprint(logger.SAW)", "line 3 of train.py"},
		"a seed":                           {"import random\nrandom.seed(1)\nimport drawer\nprint(random.random())", "line 3 of train.py"},
		"a blocked module":                 {"sys.modules['reader'] = None\ntry:\n    import reader\nexcept ImportError:\n    print('blocked')", "line 2 of train.py"},
	} {
		t.Run(name, func(t *testing.T) {
			state := wantAsCold(t, c.script, "auto")
			if warm := state.Started == run.Warm; warm != (c.why == "") || !strings.Contains(state.Reason, c.why) {
				t.Errorf("preload = %+v, want the reason %q", state, c.why)
			}
		})
	}
}

func TestAnyOpeningRunsAsItDoesCold(t *testing.T) {
	modules := strings.Fields("reader lister copier setter ranked placed turned logger lazy")
	setUps := []string{
		"os.environ['OPTION'] = 'one'", "os.environ.setdefault('OPTION', 'two')", "os.environ.pop('OPTION', None)",
		"os.environ['OPTION'] = os.environ['RANK']", "_ = eval(\"os.environ.update(OPTION='hidden')\")", "import settings",
		"if int(os.environ['RANK']) > 3:\n    os.environ['OPTION'] = 'high'", "sys.path.insert(0, sys.path[0] + '/sub')",
		"os.chdir(os.path.dirname(__file__) + '/sub')", "import knob\nknob.turn(7)", "import lazy\nprint(lazy.part.SAW)",
		"import lazy\nprint(lazy.work())", "print(os.getenv('OPTION'))",
	}
	for seed := range uint64(*openingSeeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			dice := rand.New(rand.NewPCG(seed, 0))
			var script, used []string
			for range 7 {
				if dice.IntN(2) == 0 {
					script = append(script, setUps[dice.IntN(len(setUps))])
					continue
				}
				module := modules[dice.IntN(len(modules))]
				script, used = append(script, fmt.Sprintf("import %s\nprint(%[1]s.SAW)", module)), append(used, module)
			}
			preload := []string{"auto"}
			if len(used) > 0 && dice.IntN(2) == 0 {
				preload = used[len(used)/2:]
			}
			t.Log("preload", preload)
			wantAsCold(t, strings.Join(script, "\n"), preload...)
		})
	}
}

func TestAutoLearnsWhatALibraryImportsLater(t *testing.T) {
	given := maps.Clone(libraries)
	given["train.py"] = "import sys, lazy\nprint('ahead:', 'reader' in sys.modules)\nlazy.work()"
	job := python(t)
	job.Preload = []string{"auto"}
	r := newRig(t, 1, job, given, func(c *Config) { c.Task.Env["PYTHONPATH"] = "site-packages" })
	for rank, want := range []string{"False", "True"} {
		r.awaitWarm()
		r.start(rank)
		r.awaitEnd()
		r.awaitText("stdout", fmt.Sprintf("[rank %d] ahead: %s", rank, want))
	}
}

func TestWorkerThatHasMetItsPeersStartsOverForFree(t *testing.T) {
	given := maps.Clone(libraries)
	given["train.py"] = "import os, socket\npeer = socket.socket()\n_ = eval(\"os.environ.update(OPTION='hidden')\")\nimport reader\nprint(reader.SAW)"
	job := python(t)
	job.Preload = []string{"reader"}
	r := newRig(t, 1, job, given, func(c *Config) { c.Task.Env["PYTHONPATH"] = "site-packages" })
	r.awaitWarm()
	r.start(0)
	if f := r.awaitEnd().Failure; f == nil || !f.StartOver || !strings.Contains(f.Summary, "has set OPTION") {
		t.Fatalf("failure = %#v", f)
	}
	r.start(1)
	if state := r.awaitEnd(); !state.Succeeded {
		t.Fatalf("failure = %#v", state.Failure)
	}
	r.awaitText("stdout", "[rank 1] hidden")
}

func TestLazyNativeCodeIsLeftOutOnlyForAVariableThatItNames(t *testing.T) {
	for variable, want := range map[string]run.Warmth{"OPENSSL_CONF": run.PartlyWarm, "WANDB_PROJECT": run.Warm} {
		t.Run(variable, func(t *testing.T) {
			script := fmt.Sprintf("import lazy\nos.environ[%q] = str(os.getpid())\nprint(lazy.encrypt())", variable)
			if state := wantAsCold(t, script, "auto"); state.Started != want {
				t.Errorf("preload = %+v", state)
			}
		})
	}
}
