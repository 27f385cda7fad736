package launch

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/cli/project"
	"nomad-driver-elastic/internal/core/pyreq"
)

const (
	// maxScript bounds what is read of a file in order to learn what it is.
	maxScript = 1 << 20
	// shippedDir is the task's directory for them, and the workers' working directory.
	shippedDir  = "local"
	wrapperName = ".elastic-run.sh"
)

var byteOrderMark = []byte("\ufeff")

// template is a file that Nomad writes, at a path in the task's directory.
type template struct {
	path       string
	data       []byte
	executable bool
}

// program ships the script and sets the workers' command line.
func (o *Options) program(job *Job, script string, args []string) (err error) {
	if o.runPath {
		o.module, o.noPython = false, false
	} else if !o.module && !o.noPython {
		o.noPython = o.isProgram(script)
	}
	_, statErr := os.Stat(script)
	switch {
	case o.module && o.noPython:
		return errors.New("--module needs Python; leave --no-python out")
	case o.noShip && !o.module && !filepath.IsAbs(script):
		return fmt.Errorf("--no-ship: %q is not an absolute path", script)
	case o.noShip, statErr != nil && o.noPython:
		// It is installed on the clients.
	case o.module:
		err = shipModule(&job.Project, script)
	case statErr != nil:
		return fmt.Errorf("the script cannot be read (--no-ship runs one that is on the clients): %w", statErr)
	default:
		script, err = o.shipScript(&job.Project, script)
	}
	if err != nil {
		return err
	}
	for _, path := range o.files {
		if err := job.Project.AddNamed(path); err != nil {
			return fmt.Errorf("--file %q: %w", path, err)
		}
	}
	if err := o.shipRequirements(job); err != nil {
		return fmt.Errorf("--requirements %q: %w", o.requirements, err)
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

// shipModule ships nothing for a module that is installed on the clients.
func shipModule(files *project.Project, module string) error {
	// The module itself goes first, as it says most about the framework.
	stem := strings.ReplaceAll(module, ".", "/")
	for _, path := range []string{stem + ".py", stem + "/__main__.py"} {
		if _, err := os.Stat(path); err == nil && filepath.IsLocal(path) {
			top, _, _ := strings.Cut(module, ".")
			return cmp.Or(files.Add(path, path), files.AddModule(".", ".", top, true), files.AddImports(".", "."))
		}
	}
	return nil
}

// shipScript returns the script as the workers are to name it.
func (o *Options) shipScript(files *project.Project, script string) (string, error) {
	path := project.Destination(script)
	if err := files.Add(script, path); err != nil {
		return "", err
	}
	files.Files[0].Executable = o.noPython
	if err := files.AddImports(filepath.Dir(script), filepath.Dir(path)); err != nil {
		return "", err
	}
	if o.noPython || strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	return path, nil
}

// shipRequirements ships the file, and those that it needs, in their places around it.
func (o *Options) shipRequirements(job *Job) error {
	if o.requirements == "" {
		return nil
	}
	first := filepath.Clean(o.requirements)
	job.Config.Requirements = shippedDir + "/" + project.Destination(first)
	files, err := pyreq.Files(first, os.ReadFile)
	if err != nil {
		return err
	}
	for _, file := range files {
		// An absolute path that a file includes is one on the clients.
		if relative, err := filepath.Rel(filepath.Dir(first), file.Path); err == nil {
			if err := job.Project.Add(file.Path, filepath.Join(filepath.Dir(project.Destination(first)), relative)); err != nil {
				return err
			}
		}
	}
	return nil
}

// OutputPaths checks paths in the workers' directory.
func OutputPaths(typed []string) (paths []string, err error) {
	for _, path := range typed {
		if !filepath.IsLocal(path) {
			return nil, fmt.Errorf("%q: want a path below the workers' directory, such as runs", path)
		}
		paths = append(paths, filepath.Clean(path))
	}
	return paths, nil
}

// isProgram says whether a script is not for Python. Paddle's launcher goes by the name alone.
func (o *Options) isProgram(script string) bool {
	if extension := filepath.Ext(script); extension == ".py" || extension == ".pyxes" {
		return false
	}
	var head []byte
	if info, err := os.Stat(script); err == nil && info.Mode().IsRegular() && info.Size() <= maxScript {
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
		j.templates = append(j.templates, template{path: shippedDir + "/" + wrapperName, data: []byte(script + "\n")})
		argv = []string{"/bin/sh", wrapperName}
	}
	j.Config.Command, j.Config.WorkDir = argv[0], shippedDir
	for _, arg := range argv[1:] {
		j.Config.Args = append(j.Config.Args, strings.ReplaceAll(arg, "@{", "@@{"))
	}
	return nil
}
