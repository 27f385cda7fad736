package sandbox

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// User is whom a task's processes run as.
type User struct {
	Name   string
	Home   string
	UID    uint32
	GID    uint32
	Groups []uint32
}

func isRoot() bool { return os.Geteuid() == 0 }

// differs reports whether this process must change its identity to act as u.
func (u User) differs() bool { return isRoot() && u.UID != 0 }

func (u User) credential() *syscall.Credential {
	if !u.differs() {
		return nil
	}
	return &syscall.Credential{Uid: u.UID, Gid: u.GID, Groups: u.Groups}
}

// unchanged is the id that leaves one as it is.
const unchanged = ^uintptr(0)

// assume gives the calling thread, and no other, u's rights. The real
// id stays root's, so that the task cannot signal the thread.
func (u User) assume() error {
	if !u.differs() {
		return nil
	}
	groups := make([]int, len(u.Groups))
	for i, id := range u.Groups {
		groups[i] = int(id)
	}
	if err := unix.Setgroups(groups); err != nil {
		return fmt.Errorf("take the groups of user %q: %w", u.Name, err)
	}
	// The library's wrappers of these two would change every thread.
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESGID, unchanged, uintptr(u.GID), unchanged); errno != 0 {
		return fmt.Errorf("become group %d: %w", u.GID, errno)
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(u.UID), unchanged); errno != 0 {
		return fmt.Errorf("become user %q: %w", u.Name, errno)
	}
	return nil
}

// try runs fn on the calling thread, which must be locked, with u's rights.
func (u User) try(fn func() error) error {
	if !u.differs() {
		return fn()
	}
	err := u.assume()
	if err == nil {
		err = fn()
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, 0, unchanged); errno != 0 {
		return fmt.Errorf("become root again: %w", errno)
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESGID, unchanged, uintptr(os.Getgid()), unchanged); errno != 0 {
		return fmt.Errorf("take root's group again: %w", errno)
	}
	return err
}
