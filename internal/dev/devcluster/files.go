package devcluster

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"nomad-driver-elastic/internal/dev/toolchain"
)

// TempDir makes a directory that tasks can pass through, whichever user they run as.
func TempDir() (string, error) {
	dir, err := os.MkdirTemp("", "elastic-")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o711)
}

// RemoveAll removes a tree, read-only directories included.
func RemoveAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}

// InstallPlugins fills a new directory with the plugins that another holds, so that a rebuild leaves the cluster alone.
func InstallPlugins(from, to string) error {
	if err := os.Mkdir(to, 0o755); err != nil {
		return err
	}
	for _, name := range []string{toolchain.DriverPlugin, toolchain.DevicePlugin} {
		if err := InstallProgram(filepath.Join(from, name), to); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// InstallProgram links a program into a directory, or copies it there.
func InstallProgram(program, dir string) error {
	source, err := filepath.EvalSymlinks(program)
	if err != nil {
		return err
	}
	target := filepath.Join(dir, filepath.Base(program))
	if os.Link(source, target) == nil {
		return nil
	}
	return copyFile(source, target, 0o755)
}

func copyFile(from, to string, mode fs.FileMode) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// Tail returns the last lines of a log.
func Tail(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(len(lines)-25, 0):], "\n")
}
