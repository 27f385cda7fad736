package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/base/format"
	"nomad-driver-elastic/internal/core/run"
)

const (
	// lockFile is locked for as long as the agent lives. Unlike a pid, that cannot be mistaken
	// after a reboot.
	lockFile   = "lock"
	socketFile = "socket"
	resultFile = "result"
	// crashFile is the agent's standard error.
	crashFile = "log"

	resultFormat = 1
	// resultRoom is set aside at the start, so that a disk that fills up cannot hide the result.
	resultRoom = 32 << 10
)

// StateDir is an agent's private directory.
type StateDir string

// Result is how an agent ended.
type Result struct {
	Format int `json:"format"`
	run.Exit
	// KeepRecord says that the member's key must outlive it.
	KeepRecord bool      `json:"keep_record,omitempty"`
	At         time.Time `json:"at"`
	// Events are those that no driver was there to take.
	Events []Event `json:"events,omitempty"`
}

func (d StateDir) path(name string) string { return filepath.Join(string(d), name) }

// create makes the directory, and returns the held lock for the agent to inherit.
func (d StateDir) create() (*os.File, error) {
	if err := os.Mkdir(string(d), 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(d.path(resultFile), bytes.Repeat([]byte{' '}, resultRoom), 0o600); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(d.path(lockFile), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// agentAlive reports whether the agent holds its lock. With wait, it returns only when it no longer
// does. An error, such as running out of descriptors, says nothing about the agent.
func (d StateDir) agentAlive(wait bool) (bool, error) {
	lock, err := os.Open(d.path(lockFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer func() { _ = lock.Close() }()
	how := unix.LOCK_SH
	if !wait {
		how |= unix.LOCK_NB
	}
	for {
		switch err := unix.Flock(int(lock.Fd()), how); {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EWOULDBLOCK):
			return true, nil
		default:
			return false, os.NewSyscallError("flock", err)
		}
	}
}

// WithSocket calls use with a path to the socket that is short enough, however long the directory's is.
func (d StateDir) WithSocket(use func(path string) error) error {
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketFile))
}

// WriteResult stores how the agent ended.
func (d StateDir) WriteResult(result Result) error {
	result.Format = resultFormat
	data, err := json.Marshal(result)
	for ; err == nil && len(data) > resultRoom && len(result.Events) > 0; data, err = json.Marshal(result) {
		result.Events = result.Events[1:]
	}
	if err != nil {
		return err
	}
	file, err := os.OpenFile(d.path(resultFile), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// readResult gives an agent that left no result a failure that says what is known. It also returns
// the error if the file is there but cannot be read just now.
func (d StateDir) readResult() (Result, error) {
	failure := func(message string) Result { return Result{Exit: run.Exit{Code: 1, Message: message}, At: time.Now()} }
	data, err := os.ReadFile(d.path(resultFile))
	if errors.Is(err, fs.ErrNotExist) {
		return failure("The member's agent is gone, and so is its state, as after a reboot: " + err.Error()), nil
	} else if err != nil {
		return failure("The member's agent has ended, but its result cannot be read: " + err.Error()), err
	}
	var result Result
	switch err := format.Decode(data, &result, resultFormat); {
	case errors.Is(err, format.ErrNewer):
		return failure("The member's agent left a result that cannot be read: " + err.Error()), nil
	case err != nil:
		return failure("The member's agent was killed" + d.crashReport()), nil
	}
	return result, nil
}

// crashReport returns the start of what the agent printed, which is nothing unless it crashed.
func (d StateDir) crashReport() string {
	text, _ := os.ReadFile(d.path(crashFile))
	if text = bytes.TrimSpace(text); len(text) == 0 {
		return ""
	}
	return ", or crashed: " + string(text[:min(len(text), 1500)])
}
