package sandbox

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// DefaultPath is for a task that has no PATH.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Check reports whether the task's user, seeing what the task sees, can enter
// the command's directory and run it.
func (s *Sandbox) Check(c Command) error {
	_, _, err := s.resolve(c)
	return err
}

func (s *Sandbox) resolve(c Command) (path, dir string, err error) {
	if len(c.Argv) == 0 || c.Argv[0] == "" {
		return "", "", errors.New("command: it is empty")
	}
	dir = within(s.spec.TaskDir, c.Dir)
	err = s.AsUser(func() (err error) {
		if err := usable(dir, unix.S_IFDIR); err != nil {
			return fmt.Errorf("work_dir %q: %w for user %q", dir, err, s.spec.User.Name)
		}
		if path, err = findProgram(c.Argv[0], dir, searchPath(c.Env)); err != nil {
			return fmt.Errorf("command %q: %w for user %q", c.Argv[0], err, s.spec.User.Name)
		}
		if err := checkScript(path); err != nil {
			return fmt.Errorf("command %q: %w", c.Argv[0], err)
		}
		return nil
	})
	return path, dir, err
}

func findProgram(name, dir, searchPath string) (string, error) {
	if strings.Contains(name, "/") {
		path := within(dir, name)
		return path, usable(path, unix.S_IFREG)
	}
	for _, entry := range filepath.SplitList(searchPath) {
		if path := filepath.Join(within(dir, entry), name); usable(path, unix.S_IFREG) == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("not found in PATH %q", searchPath)
}

func searchPath(env []string) string {
	for _, entry := range env {
		if path, ok := strings.CutPrefix(entry, "PATH="); ok {
			return path
		}
	}
	return DefaultPath
}

// usable checks that path is of the given kind and may be run or entered.
func usable(path string, kind uint32) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return err
	}
	switch {
	case stat.Mode&unix.S_IFMT == kind:
		return unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS)
	case kind == unix.S_IFDIR:
		return unix.ENOTDIR
	default:
		return errors.New("not a program")
	}
}

// within resolves path against dir.
func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}
