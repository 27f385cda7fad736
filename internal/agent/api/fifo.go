package api

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// OpenFIFO opens one of Nomad's log pipes. Opened for reading too, it neither waits for Nomad's
// log collector nor breaks when that restarts.
func OpenFIFO(allocDir, path string) (*os.File, error) {
	if path == os.DevNull {
		return os.OpenFile(path, os.O_WRONLY, 0)
	}
	// The allocation's tasks can put links on the way, which must not lead out of its directory.
	root, err := os.OpenRoot(allocDir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	inside, err := filepath.Rel(allocDir, path)
	if err != nil {
		return nil, err
	}
	file, err := root.OpenFile(inside, os.O_RDWR|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, fmt.Errorf("opening Nomad's log pipe: %w", err)
	}
	if info, err := file.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return nil, errors.Join(fmt.Errorf("%s is not Nomad's log pipe", path), file.Close())
	}
	return file, nil
}

// LogRefusal puts the reason why a task did not start in its log. Nomad takes seconds longer to
// fail a task whose pipes were never opened.
func LogRefusal(allocDir, stdoutPath, stderrPath, reason string) {
	for path, text := range map[string]string{stdoutPath: "", stderrPath: "[elastic] " + reason + "\n"} {
		if pipe, err := OpenFIFO(allocDir, path); err == nil {
			_ = pipe.SetWriteDeadline(time.Now().Add(time.Second))
			_, _ = pipe.WriteString(text)
			_ = pipe.Close()
		}
	}
}
