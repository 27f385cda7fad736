package launch

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// maxShipped bounds the files, since Nomad keeps a copy in each version of the job.
	maxShipped = 1 << 20
	// shippedDir is the task's directory for them, and the workers' working directory.
	shippedDir  = "local"
	wrapperName = ".elastic-run.sh"
)

var byteOrderMark = []byte("\ufeff")

// File is a file to put under shippedDir on each client.
type File struct {
	Path       string
	Data       []byte
	Executable bool
}

// program ships the script and sets the workers' command line.
func (o *Options) program(job *Job, script string, args []string) (err error) {
	if o.runPath {
		o.module, o.noPython = false, false
	} else if !o.module && !o.noPython {
		o.noPython = o.isProgram(script)
	}
	local := script
	if o.module {
		local = strings.ReplaceAll(script, ".", "/") + ".py"
	}
	_, statErr := os.Stat(local)
	switch {
	case o.module && o.noPython:
		return errors.New("--module needs Python; leave --no-python out")
	case o.noShip && !o.module && !filepath.IsAbs(script):
		return fmt.Errorf("--no-ship: %q is not an absolute path", script)
	case o.noShip, statErr != nil && (o.module || o.noPython):
		// It is installed on the clients.
	case statErr != nil:
		return fmt.Errorf("the script cannot be read (--no-ship runs one that is on the clients): %w", statErr)
	default:
		if err := job.ship(local, destination(local)); err != nil {
			return err
		}
		if job.Files[0].Executable = o.noPython; !o.module {
			script = job.Files[0].Path
		}
		if o.noPython || strings.HasPrefix(script, "-") {
			script = "./" + script
		}
	}
	for _, path := range o.files {
		if err := job.shipTree(path); err != nil {
			return fmt.Errorf("--file %q: %w", path, err)
		}
	}
	if strings.Contains(o.python, "/") {
		// The workers run in another directory.
		if o.python, err = filepath.Abs(o.python); err != nil {
			return err
		}
	}
	argv := []string{o.python, "-u", script}
	switch {
	case o.module:
		argv = []string{o.python, "-u", "-m", script}
	case o.noPython:
		argv = []string{script}
	}
	return job.setCommand(append(argv, args...), len(o.preload) > 0)
}

// isProgram says whether a script is not for Python. Paddle's launcher goes by the name alone.
func (o *Options) isProgram(script string) bool {
	if extension := filepath.Ext(script); extension == ".py" || extension == ".pyxes" {
		return false
	}
	var head []byte
	if info, err := os.Stat(script); err == nil && info.Mode().IsRegular() && info.Size() <= maxShipped {
		head, _ = os.ReadFile(script)
	}
	if line, _, _ := bytes.Cut(bytes.TrimPrefix(head, byteOrderMark), []byte("\n")); bytes.HasPrefix(line, []byte("#!")) {
		return !bytes.Contains(line, []byte("python"))
	}
	return cmp.Or(o.framework, o.frameworkOfFlags()) == "paddle" && !importsFramework.Match(head)
}

// setCommand passes the arguments as they are, in a shell script if a jobspec cannot hold them.
func (j *Job) setCommand(argv []string, preload bool) error {
	if odd := slices.IndexFunc(argv, func(arg string) bool { return !survivesHCL(arg) }); odd >= 0 {
		if preload {
			return fmt.Errorf("--preload cannot be used with the argument %+q, which is not normalised UTF-8", argv[odd])
		}
		script := "exec"
		for _, arg := range argv {
			script += " '" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		j.Files = append(j.Files, File{Path: wrapperName, Data: []byte(script + "\n")})
		argv = []string{"/bin/sh", wrapperName}
	}
	j.Config.Command, j.Config.WorkDir = argv[0], shippedDir
	for _, arg := range argv[1:] {
		j.Config.Args = append(j.Config.Args, strings.ReplaceAll(arg, "@{", "@@{"))
	}
	return nil
}

// destination keeps a path below the working directory as it is, so that imports work alike.
func destination(path string) string {
	if filepath.IsLocal(path) {
		return filepath.Clean(path)
	}
	return filepath.Base(path)
}

// shipTree ships a file, or a directory without its hidden files and Python's caches.
func (j *Job) shipTree(root string) error {
	info, err := os.Stat(root)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return j.ship(root, destination(root))
	}
	return fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		skip := err == nil && path != "." && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "__pycache__")
		switch {
		case skip && entry.IsDir():
			return fs.SkipDir
		case err != nil, skip, entry.IsDir():
			return err
		}
		return j.ship(filepath.Join(root, path), filepath.Join(destination(root), path))
	})
}

func (j *Job) ship(source, path string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	size := info.Size()
	for _, file := range j.Files {
		if file.Path != path {
			size += int64(len(file.Data))
		}
	}
	switch {
	case !info.Mode().IsRegular():
		return fmt.Errorf("%q is not a regular file", source)
	case !filepath.IsLocal(path) || strings.Contains(path, "${") || !survivesHCL(path):
		return fmt.Errorf("a jobspec cannot name a file %q", path)
	case size > maxShipped:
		return fmt.Errorf("with %q the files exceed %d KiB; put them on shared storage, or use --print and add an artifact block", source, maxShipped>>10)
	}
	data, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	if at := slices.IndexFunc(j.Files, func(file File) bool { return file.Path == path }); at < 0 {
		j.Files = append(j.Files, File{path, data, info.Mode()&0o100 != 0})
	} else if !slices.Equal(j.Files[at].Data, data) {
		return fmt.Errorf("two different files would be shipped as %q", path)
	}
	return nil
}
