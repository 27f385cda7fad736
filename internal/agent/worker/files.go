package worker

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/agent/worker/cause"
)

// The task can put anything at any path under its directories. So every access here has only the
// task user's rights, and none can block on a FIFO or follow a link.

const maxErrorFile = 1 << 20

func (p *Pool) makeScratchDir() error {
	return p.config.Sandbox.AsUser(func() error {
		if err := os.MkdirAll(p.config.ScratchDir, 0o755); err != nil {
			return err
		}
		// Made once and kept, so that a worker can touch its file when the disk is full.
		for localRank := range p.config.Task.Workers {
			if err := createFile(p.heartbeatFile(localRank), nil); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
		return nil
	})
}

func (p *Pool) heartbeatFile(localRank int) string {
	return filepath.Join(p.config.ScratchDir, fmt.Sprintf("heartbeat.%d", localRank))
}

// heartbeat returns the modification time of a worker's heartbeat file, or zero.
func (p *Pool) heartbeat(localRank int) (modified time.Time) {
	_ = p.config.Sandbox.AsUser(func() error {
		info, err := os.Lstat(p.heartbeatFile(localRank))
		if err == nil {
			modified = info.ModTime()
		}
		return err
	})
	return modified
}

// makeSharedDir makes a generation's directory, with the files that the framework asked for.
func (p *Pool) makeSharedDir(dir string, files map[string][]byte) error {
	return p.config.Sandbox.AsUser(func() error {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		for name, content := range files {
			if err := createFile(filepath.Join(dir, name), content); err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *Pool) removeSharedDir(dir string) {
	_ = p.config.Sandbox.AsUser(func() error { return os.RemoveAll(dir) }) // what stays goes with the allocation
}

func createFile(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

// readErrorFile returns what a worker wrote of its exception, if anything.
func (p *Pool) readErrorFile(path string) (cause.Evidence, bool) {
	if path == "" {
		return cause.Evidence{}, false
	}
	var content []byte
	_ = p.config.Sandbox.AsUser(func() error { // most scripts write none
		file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
			return err
		}
		content, err = io.ReadAll(io.LimitReader(file, maxErrorFile))
		return err
	})
	return cause.ParseErrorFile(content)
}
