// Package users decides whom a task's processes run as.
package users

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"time"

	"nomad-driver-elastic/internal/host/sandbox"
)

const (
	// noGroup is the kernel's overflow id, which by convention owns nothing.
	noGroup = 65534
	// lookupTime bounds the wait for a directory server.
	lookupTime = 30 * time.Second
	// notFoundStatus is getent's exit code for a key that no source has.
	notFoundStatus = 2
)

// ErrLookup marks a failure to ask, which says nothing of the user.
var ErrLookup = errors.New("it cannot be looked up")

// Current returns this process's own user.
func Current() sandbox.User {
	uid := strconv.Itoa(os.Geteuid())
	u := sandbox.User{Name: uid, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	if account, err := user.LookupId(uid); err == nil {
		u.Name, u.Home = account.Username, account.HomeDir
	}
	return u
}

// lookUp takes a name or a number. A number needs no account.
//
// It asks the machine's own programs, as a static binary cannot load the modules for LDAP or SSSD.
func lookUp(name string) (sandbox.User, error) {
	uid, notNumber := parseID(name)
	if notNumber == nil {
		name = strconv.FormatUint(uint64(uid), 10)
	}
	entry, err := getent("passwd", name)
	if err != nil {
		return sandbox.User{}, err
	}
	const login, userID, groupID, home, fieldCount = 0, 2, 3, 5, 7
	fields := strings.Split(entry, ":")
	if len(fields) < fieldCount {
		if notNumber != nil {
			return sandbox.User{}, errors.New("no such user on this node")
		}
		return withoutAccount(name, uid)
	}
	groups, err := ask("id", "-G", "--", fields[login])
	if err != nil {
		return sandbox.User{}, err
	}
	var ids []uint32
	for _, text := range append([]string{fields[userID], fields[groupID]}, strings.Fields(groups)...) {
		id, err := parseID(text)
		if err != nil {
			return sandbox.User{}, err
		}
		ids = append(ids, id)
	}
	return sandbox.User{Name: fields[login], Home: fields[home], UID: ids[0], GID: ids[1], Groups: ids[2:]}, nil
}

// withoutAccount gives a bare number the group of that number only if no such group exists.
func withoutAccount(number string, uid uint32) (sandbox.User, error) {
	u := sandbox.User{Name: number, UID: uid, GID: uid}
	group, err := getent("group", number)
	if group != "" {
		u.GID = noGroup
	}
	return u, err
}

// getent returns "" for a key that the database does not have.
func getent(database, key string) (string, error) {
	entry, err := ask("getent", "--", database, key)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == notFoundStatus {
		return "", nil
	}
	return entry, err
}

func ask(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTime)
	defer cancel()
	output, err := exec.CommandContext(ctx, program, args...).Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s: %w", ErrLookup, program, err)
	}
	return strings.TrimSpace(string(output)), nil
}

func parseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	// To the kernel the largest id means "leave it as it is", which is root.
	if err != nil || id == math.MaxUint32 {
		return 0, fmt.Errorf("%q is not a user or group id", text)
	}
	return uint32(id), nil
}
