package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// A tree is a descriptor of mounts that can be attached somewhere. Working on
// descriptors leaves a task no moment in which to swap a path for a symlink.
type tree int

// cloneTree copies the mounts at and below name, relative to dir.
func cloneTree(dir int, name string, flags uint) (tree, error) {
	fd, err := unix.OpenTree(dir, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|flags)
	if err != nil {
		return 0, &os.PathError{Op: "bind", Path: name, Err: err}
	}
	return tree(fd), nil
}

// newTmpfs makes an empty file system.
func newTmpfs(mode, uid, gid uint32) (tree, error) {
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, os.NewSyscallError("fsopen", err)
	}
	defer closeFd(config)
	err = errors.Join(
		unix.FsconfigSetString(config, "mode", strconv.FormatUint(uint64(mode&0o7777), 8)),
		unix.FsconfigSetString(config, "uid", fmt.Sprint(uid)),
		unix.FsconfigSetString(config, "gid", fmt.Sprint(gid)),
		unix.FsconfigCreate(config),
	)
	if err != nil {
		return 0, os.NewSyscallError("fsconfig", err)
	}
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID)
	return tree(fd), os.NewSyscallError("fsmount", err)
}

// attach mounts t on the file or directory that target has open.
func (t tree) attach(target int) error {
	return os.NewSyscallError("move_mount", unix.MoveMount(int(t), "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH))
}

// seal makes the file system at t read-only, wherever it has been cloned to.
func (t tree) seal() error {
	config, err := unix.Fspick(int(t), "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("fspick", err)
	}
	defer closeFd(config)
	return os.NewSyscallError("fsconfig", errors.Join(unix.FsconfigSetFlag(config, "ro"), unix.FsconfigReconfigure(config)))
}

// setReadOnly changes t, once attached, and the mounts below it.
func (t tree) setReadOnly() error {
	err := unix.MountSetattr(int(t), "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	if errors.Is(err, unix.ENOSYS) { // before Linux 5.12 only the top mount can be changed
		err = unix.Mount("", t.path(), "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID, "")
	}
	return os.NewSyscallError("make read-only", err)
}

// setPrivate stops the host's later mounts from showing below t, once attached.
func (t tree) setPrivate() error {
	return os.NewSyscallError("make private", unix.Mount("", t.path(), "", unix.MS_PRIVATE|unix.MS_REC, ""))
}

func (t tree) path() string { return "/proc/self/fd/" + strconv.Itoa(int(t)) }

func statFd(fd int) (stat unix.Stat_t, err error) {
	err = unix.Fstat(fd, &stat)
	return stat, os.NewSyscallError("fstat", err)
}

func isDirMode(mode uint32) bool { return mode&unix.S_IFMT == unix.S_IFDIR }

// makeEntry makes an empty directory or file to mount on.
func makeEntry(dir int, name string, isDir bool) error {
	if isDir {
		return unix.Mkdirat(dir, name, 0o755)
	}
	return unix.Mknodat(dir, name, unix.S_IFREG|0o644, 0)
}

// unshareMounts gives the calling thread a mount namespace that sees the host's
// changes and keeps its own to itself.
func unshareMounts() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	return os.NewSyscallError("keep mounts from the host", unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""))
}

func probeMounts() error {
	t, err := startThread(func() error {
		if err := unshareMounts(); err != nil {
			return err
		}
		tmpfs, err := newTmpfs(0, 0, 0)
		if err == nil {
			closeFd(int(tmpfs))
		}
		return err
	})
	if err == nil {
		t.stop()
	}
	return err
}

// changeRoot makes dir the root of the calling thread alone.
func changeRoot(dir int) error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	if err := unix.Fchdir(dir); err != nil {
		return os.NewSyscallError("fchdir", err)
	}
	return os.NewSyscallError("chroot", unix.Chroot("."))
}
