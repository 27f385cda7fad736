package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/host/proc"
)

// killTimeout bounds the wait for killed processes. One that holds much device
// memory takes seconds to go.
const killTimeout = 30 * time.Second

// Reclaim ends all that a task's agent left, and removes its cgroups. It may be
// called at any time after the agent has gone, and again.
func Reclaim(spec Spec) error {
	if spec.ID == "" {
		return errNoID
	}
	mark, group := markerOf(spec.ID), cgroupOf(spec)
	deadline := time.Now().Add(killTimeout)
	// A process that forks and exits during one scan hides its child from it.
	for emptyScans := 0; emptyScans < 2; emptyScans++ {
		group.kill()
		pids, err := proc.All()
		if err != nil {
			return err
		}
		members := group.pids()
		belongsToTask := func(pid int) bool {
			return mark.inLimitsOf(pid) ||
				slices.Contains(members, pid) && slices.Contains(group.pids(), pid) ||
				runsAs(pid, spec.User) && mark.inEnvironmentOf(pid)
		}
		var left []int
		// Newest first, as those are the likeliest to be about to fork.
		for _, pid := range slices.Backward(pids) {
			if pid != os.Getpid() && killIf(pid, belongsToTask) {
				left = append(left, pid)
			}
		}
		if len(left) == 0 {
			continue
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("processes %v still run %s after SIGKILL", left, killTimeout)
		}
		emptyScans = -1
		time.Sleep(5 * time.Millisecond) // they are not our children, so there is nothing to wait on
	}
	return group.remove()
}

// killIf kills a living process that matches, and reports whether it did.
func killIf(pid int, matches func(pid int) bool) bool {
	if !matches(pid) {
		return false
	}
	// The descriptor pins the process, so a second match rules out a reused pid.
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return !errors.Is(err, unix.ESRCH) && unix.Kill(pid, unix.SIGKILL) == nil
	}
	defer closeFd(fd)
	exited, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	return exited <= 0 && matches(pid) && unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) == nil
}

func closeFd(fd int) { _ = unix.Close(fd) }

// runsAs keeps Reclaim from reading the memory of other users' processes, which
// blocks for as long as one of them is stuck in the kernel.
func runsAs(pid int, u User) bool {
	var stat unix.Stat_t
	return unix.Stat(procFile(pid, ""), &stat) == nil && stat.Uid == u.UID
}
