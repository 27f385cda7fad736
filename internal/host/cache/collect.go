package cache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Collect removes entries that nobody holds: all that are not whole, and then those that have gone
// unused for the longest, until the cache is within its size.
func (c Cache) Collect() error {
	type stored struct {
		Entry
		size int64
		used time.Time
	}
	paths, err := fs.Glob(os.DirFS(filepath.Join(c.Dir, layout)), "*/*")
	if err != nil {
		return err
	}
	var all []stored
	var total int64
	for _, path := range paths {
		kind, name, _ := strings.Cut(path, "/")
		s := stored{Entry: c.Entry(kind, name)}
		if info, err := os.Stat(s.Path(sizeFile)); err == nil {
			s.size, _ = s.Size()
			s.used = info.ModTime()
		}
		all, total = append(all, s), total+s.size
	}
	slices.SortFunc(all, func(a, b stored) int { return a.used.Compare(b.used) })

	remover, err := c.NewHolder()
	if err != nil {
		return err
	}
	defer func() { _ = remover.Close() }()
	var errs []error
	for _, s := range all {
		if total <= c.MaxBytes && !s.used.IsZero() {
			break
		}
		if remover.lock(s.Entry, forUse, unix.F_WRLCK, unix.F_OFD_SETLK) != nil {
			continue
		}
		// One that was being built a moment ago may be whole by now.
		if _, whole := s.Size(); !whole || !s.used.IsZero() {
			errs, total = append(errs, s.remove()), total-s.size
		}
		errs = append(errs, remover.lock(s.Entry, forUse, unix.F_UNLCK, unix.F_OFD_SETLK))
	}
	return errors.Join(errs...)
}
