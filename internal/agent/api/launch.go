package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// The descriptors that an agent inherits.
const (
	// VerdictFD takes StartedWord, or the reason why the agent could not start.
	VerdictFD = 3
	LockFD    = 4
)

// StartedWord is the verdict of an agent that is up.
const StartedWord = "started"

const launchTime = time.Minute

// ErrRefused marks a start that the agent turned down for what the spec says. Trying again won't help.
var ErrRefused = errors.New("the task cannot start")

// Launch starts an agent from this process's own binary, and returns once it is up.
func Launch(spec Spec) (*Client, error) {
	input, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	lock, err := spec.Dir.create()
	if err != nil {
		return nil, fmt.Errorf("making the agent's state directory: %w", err)
	}
	defer func() { _ = lock.Close() }()
	log, err := os.OpenFile(spec.Dir.path(crashFile), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	verdict, verdictEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = verdict.Close() }()

	cmd := &exec.Cmd{
		// The file may have been replaced by an upgrade, whose agent would not understand this spec.
		Path: "/proc/self/exe",
		Args: []string{"nomad-driver-elastic", Command, spec.Self.Alloc},
		// Nothing of the task's reaches the agent. Few threads keep it small on a machine of many cores.
		Env: []string{"GOMAXPROCS=2"},
		Dir: "/", Stdin: bytes.NewReader(input), Stdout: log, Stderr: log,
		ExtraFiles:  []*os.File{VerdictFD - 3: verdictEnd, LockFD - 3: lock},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = cmd.Start()
	_ = verdictEnd.Close()
	if err != nil {
		return nil, fmt.Errorf("starting the agent: %w", err)
	}
	_ = verdict.SetReadDeadline(time.Now().Add(launchTime))
	word, err := io.ReadAll(verdict)
	if string(word) == StartedWord {
		go func() { _ = cmd.Wait() }()
		return Attach(Ref{Dir: spec.Dir, Pid: cmd.Process.Pid}), nil
	}
	_ = cmd.Process.Kill()
	waitErr := cmd.Wait()
	if len(word) > 0 {
		return nil, fmt.Errorf("%w: %s", ErrRefused, word)
	}
	return nil, fmt.Errorf("the agent did not come up%s: %w", spec.Dir.crashReport(), errors.Join(err, waitErr))
}
