package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// open finds path with the rights of the task's user, who may have planted
// symlinks along it.
func (v *view) open(path string) (fd int, err error) {
	err = v.spec.User.try(func() (err error) {
		fd, err = unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		return err
	})
	if err == nil {
		v.fds = append(v.fds, fd)
	}
	return fd, err
}

// mountPoint opens path, and makes it if it is missing. The jobspec chooses the
// path, so root makes nothing on the host: only in file systems of this view.
func (v *view) mountPoint(path string, isDir bool) (int, error) {
	if fd, err := v.open(path); !errors.Is(err, unix.ENOENT) {
		return fd, err
	}
	parent, err := v.mountPoint(filepath.Dir(path), true)
	if err != nil {
		return 0, err
	}
	stat, err := statFd(parent)
	if err != nil {
		return 0, err
	}
	create := func() error { return makeEntry(parent, filepath.Base(path), isDir) }
	if !v.ours[stat.Dev] {
		belongsToTask := slices.ContainsFunc(v.taskOwned, func(dir string) bool { return isBelow(dir, path) })
		if belongsToTask && v.spec.User.try(create) == nil {
			return v.open(path)
		}
		if parent, err = v.shadow(parent, stat); err != nil {
			return 0, fmt.Errorf("make room in %s: %w", filepath.Dir(path), err)
		}
	}
	if err := create(); err != nil {
		return 0, &os.PathError{Op: "create", Path: path, Err: err}
	}
	return v.open(path)
}

// cover mounts an empty directory, with the given mode and owner, on dir.
func (v *view) cover(dir int, like unix.Stat_t) (tree, error) {
	t, err := newTmpfs(like.Mode, like.Uid, like.Gid)
	if err != nil {
		return 0, err
	}
	v.fds = append(v.fds, int(t))
	stat, err := statFd(int(t))
	if err != nil {
		return 0, err
	}
	v.ours[stat.Dev] = true
	// What the task wrote here would be lost. Only in a place like /tmp is that expected.
	if like.Mode&unix.S_ISVTX == 0 {
		v.toSeal = append(v.toSeal, t)
	}
	return t, t.attach(dir)
}

// shadow replaces dir by a directory of this view that has the same entries.
func (v *view) shadow(dir int, stat unix.Stat_t) (int, error) {
	listing, err := os.Open(tree(dir).path())
	if err != nil {
		return 0, err
	}
	defer closeQuietly(listing)
	names, err := listing.Readdirnames(0)
	if err != nil {
		return 0, err
	}
	var root unix.Stat_t
	if err := unix.Stat("/", &root); err != nil {
		return 0, err
	}
	// dir keeps pointing below the cover, at the real entries.
	cover, err := v.cover(dir, stat)
	if err != nil {
		return 0, err
	}
	for _, name := range names {
		if err := mirror(dir, int(cover), name); err != nil && !errors.Is(err, unix.ENOENT) {
			return 0, fmt.Errorf("%s: %w", name, err)
		}
	}
	if root.Dev == stat.Dev && root.Ino == stat.Ino {
		return int(cover), changeRoot(int(cover))
	}
	return int(cover), nil
}

// mirror makes one entry of the directory from show in the directory to.
func mirror(from, to int, name string) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(from, name, &stat, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT); errors.Is(err, unix.EACCES) {
		return nil // another user's FUSE mount
	} else if err != nil {
		return err
	}
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(from, name, target)
		if err != nil {
			return err
		}
		return unix.Symlinkat(string(target[:n]), to, name)
	case kind == unix.S_IFCHR && name == "ptmx":
		// It works only from the same mount as the pts directory beside it.
		return unix.Mknodat(to, name, stat.Mode, int(stat.Rdev))
	}
	t, err := cloneTree(from, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT)
	if err != nil {
		return err
	}
	defer closeFd(int(t))
	if err := makeEntry(to, name, isDirMode(stat.Mode)); err != nil {
		return err
	}
	return unix.MoveMount(int(t), "", to, name, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
