package devcluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// keeperName is argv[0] of a keeper: this program, run again as the ancestor of all that one machine runs.
const keeperName = "elastic-dev-machine"

var initCalled bool

// Init must come first in the main, or TestMain, of a program that starts machines. In a keeper it never returns.
func Init() {
	initCalled = true
	if os.Args[0] != keeperName {
		return
	}
	if err := keep(); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", keeperName, err)
		os.Exit(1)
	}
	// Unlike os.Exit, this skips the race detector's pause of a second.
	syscall.Exit(0)
}

// keeperSetup is the first message to a keeper. Commands follow, each answered by a keeperReply.
type keeperSetup struct {
	// Cgroups is set for a keeper that has its own mount and pid namespaces.
	Cgroups []cgroup
	Root    bool
	NetNS   string
}

type keeperReply struct {
	Pid   int
	Error string
}

// keep starts commands until its input ends, as it also does when its parent is killed. Then it kills every descendant.
func keep() error {
	// Children inherit the namespaces of this thread.
	runtime.LockOSThread()
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var setup keeperSetup
	if err := requests.Decode(&setup); err != nil {
		return err
	}
	if err := setup.enter(); err != nil {
		return err
	}
	// Agents outlive their Nomad client, and become this process's children.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGCHLD, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGPIPE)
	go func() {
		for range signals {
			reap()
		}
	}()

	for {
		var command Command
		if requests.Decode(&command) != nil {
			break
		}
		pid, err := command.spawn()
		reply := keeperReply{Pid: pid}
		if err != nil {
			reply.Error = err.Error()
		}
		if replies.Encode(reply) != nil {
			break
		}
	}
	return killDescendants()
}

func (s keeperSetup) enter() error {
	if s.NetNS != "" {
		ns, err := os.Open(s.NetNS)
		if err != nil {
			return err
		}
		defer func() { _ = ns.Close() }()
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("entering %s: %w", s.NetNS, err)
		}
	}
	if !s.Root {
		return nil
	}
	// Private first, so that no mount reaches the host. Shared again, as on a real machine.
	for _, propagation := range []uintptr{unix.MS_PRIVATE, unix.MS_SHARED} {
		if err := unix.Mount("", "/", "", unix.MS_REC|propagation, ""); err != nil {
			return fmt.Errorf("detaching mounts from the host's: %w", err)
		}
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	// The device plugin keeps its inventory here, and each machine has its own.
	const inventories = "/run/nomad-device-elastic"
	if err := errors.Join(os.MkdirAll(inventories, 0o755), unix.Mount("tmpfs", inventories, "tmpfs", 0, "mode=755")); err != nil {
		return fmt.Errorf("mounting %s: %w", inventories, err)
	}
	return enterCgroups(s.Cgroups)
}

func (c Command) spawn() (pid int, err error) {
	log, err := os.OpenFile(c.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(c.Argv[0], c.Argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = c.Env, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	pid = cmd.Process.Pid
	return pid, cmd.Process.Release()
}

// reap collects the children that have ended, and reports whether any is left.
func reap() bool {
	for {
		pid, err := unix.Wait4(-1, nil, unix.WNOHANG, nil)
		if pid <= 0 {
			return err != unix.ECHILD
		}
	}
}

func killDescendants() error {
	for deadline := time.Now().Add(30 * time.Second); reap(); time.Sleep(5 * time.Millisecond) {
		left := Descendants(os.Getpid())
		if time.Now().After(deadline) {
			return fmt.Errorf("these outlived SIGKILL: %v", left)
		}
		for _, process := range left {
			_ = unix.Kill(process.Pid, unix.SIGKILL)
		}
	}
	return nil
}
