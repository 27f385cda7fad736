package prepare

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// maxTextFile is ample for a lock file.
const maxTextFile = 16 << 20

// inTask resolves a path of the jobspec's.
func (p *Preparation) inTask(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(p.spec.Sandbox.TaskDir, path)
}

// open has only the task user's rights, and does not block on a FIFO.
func (p *Preparation) open(path string) (file *os.File, err error) {
	err = p.sandbox.AsUser(func() (err error) {
		file, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, &fs.PathError{Op: "read", Path: path, Err: errors.New("not a regular file")}
	}
	return file, nil
}

func (p *Preparation) read(path string) ([]byte, error) {
	file, err := p.open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxTextFile+1))
	if len(text) > maxTextFile {
		return nil, &fs.PathError{Op: "read", Path: path, Err: errors.New("over 16 MiB")}
	}
	return text, err
}

// write replaces a file at once, as another task may be reading it.
func (p *Preparation) write(path, text string) error {
	return p.sandbox.AsUser(func() error {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		file, err := os.CreateTemp(filepath.Dir(path), ".new")
		if err != nil {
			return err
		}
		_, err = file.WriteString(text)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		return os.Rename(file.Name(), path)
	})
}
