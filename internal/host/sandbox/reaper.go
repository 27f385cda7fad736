package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/host/proc"
)

// The reaper collects every child of this process, orphans included.
type reaper struct {
	// While mu is held no child is collected, so a child's pid cannot be reused.
	mu      sync.Mutex
	running map[int]*Process
	// reaped is closed and replaced whenever children were collected.
	reaped chan struct{}
}

var startReaper = sync.OnceValues(func() (*reaper, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("become a subreaper: %w", err)
	}
	r := &reaper{running: map[int]*Process{}, reaped: make(chan struct{})}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for range exits {
			r.collect()
		}
	}()
	return r, nil
})

func (r *reaper) collect() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WALL, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if pid <= 0 {
			break
		}
		if p := r.running[pid]; p != nil && !status.Stopped() {
			delete(r.running, pid)
			p.finish(status)
		}
	}
	close(r.reaped)
	r.reaped = make(chan struct{})
}

// children lists this process's children, dead or alive. The caller holds mu.
// Not every kernel has /proc/<pid>/task/<tid>/children, and asking waitid about
// each pid is far cheaper than reading a file for each.
func (r *reaper) children() ([]int, error) {
	if !canWait(unix.P_ALL, 0) {
		return nil, nil
	}
	pids, err := proc.All()
	var children []int
	for _, pid := range pids {
		if canWait(unix.P_PID, pid) {
			children = append(children, pid)
		}
	}
	return children, err
}

func canWait(idType, id int) bool {
	var info unix.Siginfo
	return unix.Waitid(idType, id, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil) == nil
}

// closeQuietly closes a file that was not written to.
func closeQuietly(c io.Closer) { _ = c.Close() }
