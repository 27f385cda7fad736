package preload

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"nomad-driver-elastic/python"
)

// installHook leaves files that are right alone, so that Python need not compile them again.
func installHook(dir string) error {
	return fs.WalkDir(python.Files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		path := filepath.Join(dir, name)
		if entry.IsDir() {
			return os.MkdirAll(path, 0o755)
		}
		source, err := python.Files.ReadFile(name)
		if err != nil || holds(path, source) {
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
