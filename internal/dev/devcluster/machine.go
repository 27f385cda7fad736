package devcluster

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// ordinaryID is the user and group that root appears as on a machine that is not meant to be root.
const ordinaryID = 1000

// Isolation says how a machine is set apart from the host.
type Isolation struct {
	// Root keeps the caller's root, in mount, pid and cgroup namespaces of the machine's own.
	// Without it, a caller who is root is mapped to an ordinary user, who can still read the caller's files.
	Root bool
	// NetNS is the path of a network namespace to run in. It needs Root.
	NetNS string
}

// Machine stands in for one host. Nothing started on it outlives it, and it does not outlive this process.
type Machine struct {
	mu       sync.Mutex
	keeper   *exec.Cmd
	requests io.WriteCloser
	replies  *json.Decoder
	cgroups  []cgroup
	closed   bool
}

// Command is a program to start on a machine. Its output is appended to the file Log.
type Command struct {
	Argv, Env []string
	Log       string
}

// NewMachine starts a machine with nothing running on it.
func NewMachine(isolation Isolation) (_ *Machine, err error) {
	if !initCalled {
		return nil, errors.New("devcluster.Init must be called first in main")
	}
	m := &Machine{keeper: &exec.Cmd{Path: "/proc/self/exe", Args: []string{keeperName}, Dir: "/", Stderr: os.Stderr}}
	defer func() {
		if err != nil {
			err = errors.Join(err, m.Close())
		}
	}()

	// In a session of its own, the machine does not hear the terminal's Ctrl-C.
	attr := &syscall.SysProcAttr{Setsid: true}
	switch root := os.Geteuid() == 0; {
	case isolation.Root && !root:
		return nil, errors.New("only root can start a cluster whose Nomad is root")
	case isolation.Root:
		attr.Cloneflags = syscall.CLONE_NEWNS | syscall.CLONE_NEWPID
		if m.cgroups, err = makeCgroups("elastic-dev-" + strings.ToLower(rand.Text()[:8])); err != nil {
			return nil, fmt.Errorf("making the machine's cgroups: %w", err)
		}
	case root:
		attr.Cloneflags = syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: ordinaryID, HostID: 0, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: ordinaryID, HostID: os.Getegid(), Size: 1}}
	}
	m.keeper.SysProcAttr = attr

	if m.requests, err = m.keeper.StdinPipe(); err != nil {
		return nil, err
	}
	replies, err := m.keeper.StdoutPipe()
	if err != nil {
		return nil, err
	}
	m.replies = json.NewDecoder(replies)
	if err := m.keeper.Start(); err != nil {
		if attr.Cloneflags == syscall.CLONE_NEWUSER {
			return nil, fmt.Errorf("root needs a user namespace to run Nomad as an ordinary user; run this as another user: %w", err)
		}
		return nil, err
	}
	return m, json.NewEncoder(m.requests).Encode(keeperSetup{Cgroups: m.cgroups, Root: isolation.Root, NetNS: isolation.NetNS})
}

// Start starts a program.
func (m *Machine) Start(c Command) (*Daemon, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var reply keeperReply
	err := json.NewEncoder(m.requests).Encode(c)
	if err == nil {
		err = m.replies.Decode(&reply)
	}
	if err != nil {
		return nil, fmt.Errorf("starting %s: the machine is down: %w", c.Argv[0], err)
	}
	if reply.Error != "" {
		return nil, errors.New(reply.Error)
	}
	// The keeper's pid for it differs from ours where the machine has a pid namespace.
	for _, child := range m.Processes() {
		if child.Parent == m.keeper.Process.Pid && innermostPid(child.Pid) == reply.Pid {
			process, err := os.FindProcess(child.Pid)
			return &Daemon{Process: process, Log: c.Log}, err
		}
	}
	return nil, fmt.Errorf("%s exited at once:\n%s", c.Argv[0], Tail(c.Log))
}

func innermostPid(pid int) int {
	if proc, err := procfs.NewProc(pid); err == nil {
		if status, err := proc.NewStatus(); err == nil && len(status.NSpids) > 0 {
			return int(status.NSpids[len(status.NSpids)-1])
		}
	}
	return pid
}

// Processes lists all that runs on the machine.
func (m *Machine) Processes() []Process { return Descendants(m.keeper.Process.Pid) }

// Close kills all that runs on the machine, as a power cut would, and waits until it is gone.
func (m *Machine) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil
	}
	m.closed = true
	var err error
	if m.keeper.Process != nil {
		err = errors.Join(m.requests.Close(), m.keeper.Wait())
	}
	return errors.Join(err, removeCgroups(m.cgroups))
}

// Daemon is a program that was started on a machine.
type Daemon struct {
	*os.Process
	Log string
}

// Running reports whether the program has yet to exit.
func (d *Daemon) Running() bool { return d != nil && d.Signal(syscall.Signal(0)) == nil }

// Stop sends a signal and waits for the program to exit. It kills one that takes too long.
func (d *Daemon) Stop(sig syscall.Signal) {
	for deadline := time.Now().Add(20 * time.Second); d != nil && d.Signal(sig) == nil; time.Sleep(10 * time.Millisecond) {
		sig = 0
		if time.Now().After(deadline) {
			sig = syscall.SIGKILL
		}
	}
}
