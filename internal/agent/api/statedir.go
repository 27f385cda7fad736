package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/core/run"
)

const (
	// lockFile is locked for as long as the agent lives. Unlike a pid, that cannot be mistaken
	// after a reboot.
	lockFile   = "lock"
	socketFile = "socket"
	resultFile = "result"
	logFile    = "log"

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

// locked reports whether the agent lives. With wait, it returns only when it no longer does.
func (d StateDir) locked(wait bool) bool {
	lock, err := os.Open(d.path(lockFile))
	if err != nil {
		return false
	}
	defer func() { _ = lock.Close() }()
	how := unix.LOCK_SH
	if !wait {
		how |= unix.LOCK_NB
	}
	for {
		if err := unix.Flock(int(lock.Fd()), how); !errors.Is(err, unix.EINTR) {
			return errors.Is(err, unix.EWOULDBLOCK)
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

// readResult gives an agent that left no result a failure that says what is known.
func (d StateDir) readResult() Result {
	var result Result
	data, err := os.ReadFile(d.path(resultFile))
	switch {
	case err != nil:
		result.Message = fmt.Sprintf("The member's agent is gone, and so is its state, as after a reboot: %v", err)
	case json.Unmarshal(data, &result) != nil || result.Format < 1:
		result.Message = "The member's agent was killed" + d.crashReport()
	case result.Format > resultFormat:
		result.Message = fmt.Sprintf("The member's agent left a result of format %d, which this release cannot read", result.Format)
	default:
		return result
	}
	return Result{Exit: run.Exit{Code: 1, Message: result.Message}, At: time.Now()}
}

// crashReport returns the start of what the agent printed, which is nothing unless it crashed.
func (d StateDir) crashReport() string {
	text, _ := os.ReadFile(d.path(logFile))
	if text = bytes.TrimSpace(text); len(text) == 0 {
		return ""
	}
	return ", or crashed: " + string(text[:min(len(text), 1500)])
}
