// Package cache is the node's store of image layers, projects and Python environments.
//
// An entry is a directory v1/<kind>/<name>. It is whole once it has a size file, whose time is that
// of its last use. Locks on the bytes of one file say who uses or builds an entry, so they end with
// their process, and nobody is in charge.
package cache

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	layout    = "v1"
	locksFile = "locks"
	sizeFile  = "size"
	filesDir  = "files"
)

// Cache is a directory, and the size above which entries that are not in use are removed.
type Cache struct {
	Dir      string
	MaxBytes int64
}

// Entry need not exist.
type Entry struct {
	cache      Cache
	kind, name string
}

// Name makes an entry's name of all that its content depends on.
func Name(parts ...string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// Entry returns one of a kind. Both must be fit for a file's name.
func (c Cache) Entry(kind, name string) Entry { return Entry{c, kind, name} }

// KindDir holds the entries of a kind.
func (c Cache) KindDir(kind string) string { return filepath.Join(c.Dir, layout, kind) }

// Path is that of a file of the entry's own, beside its content.
func (e Entry) Path(name string) string { return filepath.Join(e.cache.KindDir(e.kind), e.name, name) }

// Files is the entry's content.
func (e Entry) Files() string { return e.Path(filesDir) }

// Holder keeps entries from being removed until it is closed, in every process that has inherited it.
type Holder struct{ *os.File }

// NewHolder makes the cache's directory if need be.
func (c Cache) NewHolder() (Holder, error) {
	// Layers hold files of any owner and mode, so the directory is closed to all others.
	if err := os.MkdirAll(filepath.Dir(c.Dir), 0o755); err != nil {
		return Holder{}, err
	}
	if err := os.MkdirAll(filepath.Join(c.Dir, layout), 0o700); err != nil {
		return Holder{}, err
	}
	file, err := os.OpenFile(filepath.Join(c.Dir, layout, locksFile), os.O_RDWR|os.O_CREATE, 0o600)
	return Holder{file}, err
}

type purpose int64

const (
	forUse purpose = iota
	forBuild
)

func (h Holder) lock(e Entry, p purpose, kind int16, command int) error {
	hash := sha256.Sum256([]byte(e.kind + "/" + e.name))
	lock := unix.Flock_t{Type: kind, Start: int64(binary.BigEndian.Uint64(hash[:])>>3)*2 + int64(p), Len: 1}
	for {
		if err := unix.FcntlFlock(h.Fd(), command, &lock); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("locking the cache", err)
		}
	}
}

// Hold must come before any other use of an entry.
func (h Holder) Hold(e Entry) error {
	err := h.lock(e, forUse, unix.F_RDLCK, unix.F_OFD_SETLKW)
	e.Touch()
	return err
}

// Touch notes a use.
func (e Entry) Touch() {
	_ = os.Chtimes(e.Path(sizeFile), time.Time{}, time.Now()) // one that is not whole has no time
}

// Size reports false for an entry that is not whole.
func (e Entry) Size() (int64, bool) {
	text, _ := os.ReadFile(e.Path(sizeFile))
	size, err := strconv.ParseInt(string(text), 10, 64)
	return size, err == nil
}

// Build fills Files, unless the entry is whole. It waits for another process that is doing so, and
// leaves nothing after a failure. It reports whether fill was called.
func (e Entry) Build(fill func() error) (built bool, err error) {
	if _, whole := e.Size(); whole {
		return false, nil
	}
	builder, err := e.cache.NewHolder()
	if err != nil {
		return false, err
	}
	defer func() { _ = builder.Close() }()
	if err := builder.lock(e, forBuild, unix.F_WRLCK, unix.F_OFD_SETLKW); err != nil {
		return false, err
	}
	if _, whole := e.Size(); whole {
		return false, nil
	}
	// A builder that was killed has left its work.
	if err = e.remove(); err == nil {
		err = os.MkdirAll(e.Files(), 0o755)
	}
	if err == nil {
		err = fill()
	}
	if err == nil {
		err = e.Seal()
	}
	if err != nil {
		return true, errors.Join(err, e.remove())
	}
	return true, nil
}

// Seal measures the entry and marks it as whole, once all of it would outlast a power cut.
func (e Entry) Seal() error {
	var size int64
	err := filepath.WalkDir(e.Files(), func(_ string, file fs.DirEntry, err error) error {
		if err == nil {
			if info, err := file.Info(); err == nil {
				size += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
		}
		return nil // a user's files may come and go meanwhile
	})
	dir, openErr := os.Open(e.Path(""))
	if err := errors.Join(err, openErr); err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return os.NewSyscallError("syncfs", err)
	}
	written, err := os.CreateTemp(e.Path(""), sizeFile)
	if err != nil {
		return err
	}
	_, err = written.WriteString(strconv.FormatInt(size, 10))
	if err := errors.Join(err, written.Close()); err != nil {
		return err
	}
	return os.Rename(written.Name(), e.Path(sizeFile))
}

// remove takes the size file first, so that an entry that is half gone is not whole.
func (e Entry) remove() error {
	if err := os.Remove(e.Path(sizeFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(e.Path(""))
}
