package prepare

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"nomad-driver-elastic/internal/core/pyreq"
	"nomad-driver-elastic/internal/host/cache"
)

// maxLockBytes keeps the run record small. It is room for some 3,000 packages.
const maxLockBytes = 64 << 10

// localSource matches a dependency in a uv.lock whose content the lock does not fix.
var localSource = regexp.MustCompile(`(?m)^source = \{ (directory|editable|path) = "(\.[^"]|[^."])`)

// installer builds one task's environment.
type installer struct {
	*Preparation
	step string
	// files[0] is the one that the jobspec names.
	files  []pyreq.File
	python basePython
	uv     string
	env    map[string]string
	// downloads is uv's own cache, and the place for earlier resolutions.
	downloads cache.Entry
}

func (p *Preparation) installPackages(ctx context.Context) (err error) {
	in := &installer{Preparation: p, step: "installing " + p.task.Config.Requirements}
	p.run.Progress(in.step, "")
	isProject := pyreq.IsProject(p.task.Config.Requirements)
	if in.files, err = pyreq.Files(p.inTask(p.task.Config.Requirements), p.read); err != nil {
		return err
	}
	if in.python, err = p.findPython(ctx); err != nil {
		return err
	}
	if err := in.setUpUV(); err != nil {
		return err
	}
	// The pins are for every kind of Python in the run, and so must not depend on its path.
	content := []string{in.python.Version, in.python.Machine, p.imageDigest}
	for _, file := range in.files {
		content = append(content, file.Text)
	}
	install, versions, hasLocal := in.sync, "", isProject && localSource.MatchString(in.files[1].Text)
	if !isProject {
		if versions, hasLocal, err = in.pinVersions(ctx, cache.Name(content...)); err != nil {
			return err
		}
		install = func(ctx context.Context, dir string) error { return in.install(ctx, dir, versions) }
	}
	content = append(content, versions, in.python.Path, in.indexSettings())
	if hasLocal {
		content = append(content, p.spec.Sandbox.TaskDir)
	}
	dir, err := in.build(ctx, cache.Name(content...), install)
	if err != nil {
		return err
	}
	in.activate(dir, isProject)
	return nil
}

func (in *installer) setUpUV() error {
	in.uv = in.spec.Environment.UV
	if in.uv == "" {
		if in.uv = "uv"; !in.canRun(in.uv) {
			return errors.New("uv is neither on the Nomad client's PATH nor on the task's; install it, or name it in the plugin's uv")
		}
	}
	in.downloads = in.spec.Environment.Cache.Entry(in.spec.Environment.EnvsKind, "uv")
	if err := in.hold(in.downloads); err != nil {
		return err
	}
	if _, err := in.downloads.Build(func() error { return in.giveToUser(in.downloads) }); err != nil {
		return err
	}
	in.env = maps.Clone(in.task.Env)
	// Sites set pip's variables, which uv does not read.
	for pips, uvs := range map[string]string{"PIP_INDEX_URL": "UV_DEFAULT_INDEX", "PIP_EXTRA_INDEX_URL": "UV_INDEX"} {
		if in.env[uvs] == "" && in.env[pips] != "" {
			in.env[uvs] = in.env[pips]
		}
	}
	delete(in.env, "VIRTUAL_ENV")
	delete(in.env, "UV_SYSTEM_PYTHON")
	maps.Copy(in.env, map[string]string{
		"UV_CACHE_DIR": filepath.Join(in.downloads.Files(), "cache"), "UV_PYTHON": in.python.Path,
		"UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1",
	})
	return nil
}

func (in *installer) giveToUser(entry cache.Entry) error {
	if os.Geteuid() != 0 {
		return nil
	}
	user := in.spec.Sandbox.User
	return errors.Join(os.Chmod(entry.Path(""), 0o755), os.Chown(entry.Files(), int(user.UID), int(user.GID)))
}

// indexSettings are the variables that decide which file a name and a version stand for.
func (in *installer) indexSettings() (settings string) {
	for _, name := range slices.Sorted(maps.Keys(in.env)) {
		if strings.HasPrefix(name, "UV_") {
			settings += name + "=" + in.env[name] + "\n"
		}
	}
	return settings
}

// runUV starts where the requirements are, as their relative paths do.
func (in *installer) runUV(ctx context.Context, args ...string) (string, error) {
	progress := func(line string) { in.run.Progress(in.step, line) }
	return in.runAsUser(ctx, filepath.Dir(in.files[0].Path), in.env, progress, append([]string{in.uv}, args...)...)
}

// pinVersions returns the run's versions. A node proposes those that it resolved last time, so that
// the same files give the same environment, and need no index.
func (in *installer) pinVersions(ctx context.Context, content string) (versions string, hasLocal bool, err error) {
	const localMark = "# and local paths\n"
	versions, err = in.run.Pin(ctx, "packages-"+content, func() (string, error) {
		remembered := filepath.Join(in.downloads.Files(), "resolved", cache.Name(content, in.indexSettings()))
		if earlier, err := in.read(remembered); err == nil {
			return string(earlier), nil
		}
		excludes, err := in.excludesFile()
		if err != nil {
			return "", err
		}
		compiled, err := in.runUV(ctx, "pip", "compile", "--quiet", "--no-header", "--no-annotate", "--excludes", excludes, in.files[0].Path)
		if err != nil {
			return "", err
		}
		versions, hasLocal := pyreq.Lock(compiled)
		if len(versions) > maxLockBytes {
			return "", fmt.Errorf("its list of versions is over %d KiB", maxLockBytes>>10)
		}
		// A pin is never empty.
		if versions = "# versions\n" + versions; hasLocal {
			return localMark + versions, nil
		}
		return versions, in.write(remembered, versions)
	})
	return versions, strings.HasPrefix(versions, localMark), err
}

// excludesFile lists the image's frameworks. They are often special builds, which no index has.
func (in *installer) excludesFile() (path string, err error) {
	kept := slices.DeleteFunc(slices.Clone(in.python.Frameworks), func(name string) bool {
		return in.imageDigest == "" || pyreq.NamesVersion(in.files, name)
	})
	path = filepath.Join(in.spec.ScratchDir, "kept-packages.txt")
	return path, in.write(path, strings.Join(kept, "\n")+"\n")
}

func (in *installer) install(ctx context.Context, dir, versions string) error {
	constraints := filepath.Join(in.spec.ScratchDir, "versions.txt")
	excludes, err := in.excludesFile()
	if err := errors.Join(err, in.write(constraints, versions)); err != nil {
		return err
	}
	_, err = in.runUV(ctx, "pip", "install", "--python", filepath.Join(dir, "bin", "python"),
		"--requirement", in.files[0].Path, "--constraint", constraints, "--excludes", excludes)
	return err
}

func (in *installer) sync(ctx context.Context, dir string) error {
	in.env["UV_PROJECT_ENVIRONMENT"] = dir
	_, err := in.runUV(ctx, "sync", "--frozen", "--no-dev", "--no-install-project")
	return err
}

// build returns the directory of the environment with a name, which it makes unless the cache has it.
func (in *installer) build(ctx context.Context, name string, install func(ctx context.Context, dir string) error) (string, error) {
	store := in.spec.Environment.Cache
	entry := store.Entry(in.spec.Environment.EnvsKind, name)
	if err := in.hold(entry); err != nil {
		return "", err
	}
	dir := filepath.Join(entry.Files(), "venv")
	built, err := entry.Build(func() error {
		if err := in.giveToUser(entry); err != nil {
			return err
		}
		if _, err := in.runUV(ctx, "venv", "--quiet", "--no-project", dir); err != nil {
			return err
		}
		if err := install(ctx, dir); err != nil || in.imageDigest == "" {
			return err
		}
		return in.write(filepath.Join(dir, in.python.VenvSitePackages, "image-packages.pth"), in.python.sitePackagesHook())
	})
	if built {
		err = errors.Join(err, in.downloads.Seal(), store.Collect())
	}
	if errors.Is(err, syscall.ENOSPC) {
		err = fmt.Errorf("the disk of the cache at %s is full", store.Dir)
	}
	return dir, err
}

func (in *installer) activate(dir string, isProject bool) {
	env, bin := in.task.Env, filepath.Join(dir, "bin")
	env["VIRTUAL_ENV"], env["PATH"] = dir, strings.Join(append([]string{bin}, filepath.SplitList(env["PATH"])...), ":")
	if isPython(in.task.Config.Command) {
		in.task.Config.Command = filepath.Join(bin, "python")
	}
	// The project itself changes with each edit, so it is imported from where it lies.
	if root := filepath.Dir(in.files[0].Path); isProject {
		env["PYTHONPATH"] = strings.Join(append(filepath.SplitList(env["PYTHONPATH"]), filepath.Join(root, "src"), root), ":")
	}
}
