package sandbox

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/user"
	"strconv"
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

// ResolveUser picks the task's user, else the default one. A process that is
// not root cannot change its user, so there the answer is always its own.
func ResolveUser(taskUser, defaultUser string, allowRoot bool) (User, error) {
	if !isRoot() {
		return currentUser(), nil
	}
	field, name := "user", taskUser
	if name == "" {
		field, name = "default_user", defaultUser
	}
	u, err := lookupUser(name)
	if err != nil {
		return User{}, fmt.Errorf("%s %q: %w", field, name, err)
	}
	if u.UID == 0 && !allowRoot {
		return User{}, fmt.Errorf("%s %q: workers run as root only with allow_root = true in the plugin's config", field, name)
	}
	return u, nil
}

func isRoot() bool { return os.Geteuid() == 0 }

func currentUser() User {
	uid := strconv.Itoa(os.Geteuid())
	u := User{Name: uid, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	if account, err := user.LookupId(uid); err == nil {
		u.Name, u.Home = account.Username, account.HomeDir
	}
	return u
}

// lookupUser takes a name or a number. A number needs no account.
func lookupUser(name string) (User, error) {
	account, err := user.Lookup(name)
	if errors.As(err, new(user.UnknownUserError)) {
		uid, notNumber := parseID(name)
		if notNumber != nil {
			return User{}, errors.New("no such user on this node")
		}
		account, err = user.LookupId(strconv.FormatUint(uint64(uid), 10))
		if errors.As(err, new(user.UnknownUserIdError)) {
			return User{Name: name, UID: uid, GID: uid}, nil
		}
	}
	if err != nil {
		return User{}, err
	}
	groups, err := account.GroupIds()
	if err != nil {
		return User{}, fmt.Errorf("list its groups: %w", err)
	}
	var ids []uint32
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := parseID(text)
		if err != nil {
			return User{}, err
		}
		ids = append(ids, id)
	}
	return User{Name: account.Username, Home: account.HomeDir, UID: ids[0], GID: ids[1], Groups: ids[2:]}, nil
}

func parseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	// To the kernel the largest id means "leave it as it is", which is root.
	if err != nil || id == math.MaxUint32 {
		return 0, fmt.Errorf("%q is not a user or group id", text)
	}
	return uint32(id), nil
}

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
