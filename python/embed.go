// Package python holds the code that runs inside workers, for the agent to write out. It must work
// on every Python from 3.8.
package python

import (
	"bytes"
	"crypto/rand"
	"embed"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

//go:embed sitecustomize.py nomad_elastic/*.py nomad_elastic/preload/*.py
var preloadFiles embed.FS

//go:embed state_startup.py nomad_elastic/__init__.py nomad_elastic/state/*.py nomad_elastic/trainers/*.py
var stateFiles embed.FS

// InstallPreload fills a directory for PYTHONPATH with the hook that holds a warm interpreter.
func InstallPreload(dir string) error { return install(preloadFiles, dir) }

// InstallState fills a directory for PYTHONPATH with State and the trainers' adapters.
func InstallState(dir string) error { return install(stateFiles, dir) }

// install leaves files that are right alone, so that Python need not compile them again.
func install(files embed.FS, dir string) error {
	return fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		path := filepath.Join(dir, strings.Replace(name, "state_startup.py", "sitecustomize.py", 1))
		source, err := files.ReadFile(name)
		if err != nil || holds(path, source) {
			return err
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return replaceFile(path, source)
	})
}

func holds(path string, content []byte) bool {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() != int64(len(content)) {
		return false
	}
	found, _ := os.ReadFile(path)
	return bytes.Equal(found, content)
}

func replaceFile(path string, content []byte) error {
	temporary := path + "." + rand.Text()
	if err := os.WriteFile(temporary, content, 0o444); err != nil {
		return errors.Join(err, os.RemoveAll(temporary))
	}
	return os.Rename(temporary, path)
}
