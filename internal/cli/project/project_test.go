package project

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/host/image"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func inDirWith(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	for path, content := range files {
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(content), 0o644))
	}
}

func (p *Project) paths() (paths []string) {
	for _, file := range p.Files {
		paths = append(paths, file.Path)
	}
	slices.Sort(paths)
	return paths
}

func TestADirectoryHasWhatGitWouldAdd(t *testing.T) {
	names := []string{"a", "b", "a.log", "data", "x y"}
	patterns := []string{"a", "/b", "*.log", "!a.log", "data/", "!data", "b/a", "**/b", "data/*", "data/**", "!b/", "x y", "# a", "a.log ", "[ab]", "*", "!*/", "{a,b}", "[!a]", "/*", "**", "b/**/a"}
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		files := map[string]string{}
		var fill func(dir string, depth int)
		fill = func(dir string, depth int) {
			for range random.IntN(4) {
				files[dir+".gitignore"] += patterns[random.IntN(len(patterns))] + []string{"\n", "\r\n"}[seed%2]
			}
			for _, name := range names {
				if depth < 2 && random.IntN(3) == 0 {
					fill(dir+name+"/", depth+1)
				} else {
					files[dir+name] = ""
				}
			}
		}
		fill("", 0)
		inDirWith(t, files)
		listed, err := exec.Command("sh", "-c", "git init -q && git ls-files -z --others --exclude-standard").Output()
		must(t, err)
		want := slices.DeleteFunc(strings.Split(string(listed), "\x00"), func(path string) bool { return path == "" || strings.HasSuffix(path, ".gitignore") })
		var p Project
		must(t, p.AddNamed("."))
		if slices.Sort(want); !slices.Equal(p.paths(), want) {
			t.Errorf("seed %d: got %q, want %q", seed, p.paths(), want)
		}
	}
}

func TestAScriptBringsWhatItImports(t *testing.T) {
	inDirWith(t, map[string]string{
		"src/train.py": "\ufeffimport os, one as o, \\\r\n  two.sub\r\ndef f():\r\n    from three import x\r\nif x: import keys\r\nimportlib.import_module('four')\r\nimport datasets, wandb",
		"src/one.py":   "import five", "src/two/__init__.py": "", "src/two/vocab.txt": "", "src/two/__pycache__/a.pyc": "", "src/two/.env": "",
		"src/three.py": "", "src/four.py": "", "src/five.py": "import one", "src/unused.py": "", "src/keys.py": "",
		"src/datasets/huge.bin": "", "src/wandb/run/code.py": "", ".gitignore": "keys.py\nwandb/",
	})
	var p Project
	must(t, errors.Join(p.Add("src/train.py", "src/train.py"), p.AddImports("src", "src")))
	want := "[src/five.py src/four.py src/one.py src/three.py src/train.py src/two/__init__.py src/two/vocab.txt] [src/keys.py]"
	if got := fmt.Sprint(p.paths(), p.Ignored); got != want {
		t.Errorf("got %s", got)
	}
}

func TestWhatTheUserNamesComesEvenIfIgnored(t *testing.T) {
	inDirWith(t, map[string]string{".gitignore": "data\n*.key", "data/set.csv": "", "data/a.key": "", "b.key": "", "venv/pyvenv.cfg": "", "venv/lib.py": ""})
	var p Project
	must(t, errors.Join(p.AddNamed("."), p.AddNamed("data/"), p.AddNamed("b.key")))
	if got := fmt.Sprint(p.paths()); got != "[b.key data/set.csv]" {
		t.Errorf("got %s", got)
	}
}

func TestAnArchiveUnpacksToTheSameFiles(t *testing.T) {
	files := map[string]string{"run.sh": "#!/bin/sh", "a/.wh.b": "hidden", "a/é ${x}\n.txt": "\x00\xff", strings.Repeat("long/", 40) + "name": ""}
	inDirWith(t, files)
	must(t, errors.Join(os.Chmod("run.sh", 0o700), os.Symlink("/mnt/shared/data", "data")))
	var p Project
	must(t, errors.Join(p.AddNamed("."), p.AddNamed("a/.wh.b")))
	archive, err := p.Archive(1 << 20)
	must(t, err)
	slices.Reverse(p.Files)
	if again, _ := p.Archive(1 << 20); !bytes.Equal(archive, again) {
		t.Error("the archive depends on the order of its files")
	}
	if _, err := p.Archive(len(archive) - 1); !errors.Is(err, ErrTooLarge) {
		t.Errorf("one byte over the limit gave %v", err)
	}
	unpacked, err := gzip.NewReader(bytes.NewReader(archive))
	must(t, err)
	t.Chdir(t.TempDir())
	here, _ := os.Getwd()
	must(t, image.UnpackProject(t.Context(), here, unpacked, 1<<20))
	for path, want := range files {
		if got, err := os.ReadFile(path); err != nil || string(got) != want {
			t.Errorf("%q has %q, %v", path, got, err)
		}
	}
	if target, _ := os.Readlink("data"); target != "/mnt/shared/data" || exec.Command("./run.sh").Run() != nil {
		t.Errorf("the link leads to %q, or the script does not run", target)
	}
}

func TestAProjectPastTheLimitIsRefusedUnread(t *testing.T) {
	inDirWith(t, map[string]string{"corpus.bin": ""})
	must(t, os.Truncate("corpus.bin", jobspec.MaxProjectBytes+1))
	if err := new(Project).AddNamed("."); err == nil || !strings.Contains(err.Error(), "corpus.bin (4.0 GiB)") {
		t.Errorf("got %v", err)
	}
}
