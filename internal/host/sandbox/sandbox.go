// Package sandbox starts, confines and ends the processes of one task.
//
// One thread of the agent enters the task's namespaces and control groups and
// is the parent of every process. They inherit their confinement from it, so a
// start costs one fork and one exec, and no helper process stays behind.
//
// A process that opens a Sandbox collects all its children here. It must not
// also use os/exec, whose Wait would find them gone.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

var errNoID = errors.New("the sandbox's spec has no id")

// Sandbox holds the processes of one task. An agent has one.
type Sandbox struct {
	spec    Spec
	marker  marker
	reaper  *reaper
	cgroup  cgroup
	devNull *os.File
	// files changes when the task enters an image.
	files atomic.Pointer[userFiles]

	// parent must outlive the processes: its end sends their death signal.
	parent    *thread
	inNetwork threadPool
	close     func() error

	// Guarded by the reaper's lock.
	closed          bool
	oomKillsClaimed uint64
}

// Open sets up the confinement that spec describes, and makes this process the
// one that the task's orphans are handed to.
func Open(spec Spec) (*Sandbox, error) {
	if spec.ID == "" {
		return nil, errNoID
	}
	s := &Sandbox{spec: spec, marker: markerOf(spec.ID), cgroup: cgroupOf(spec)}
	s.useRoot(nil)
	s.inNetwork.prepare = s.joinNetwork
	s.close = sync.OnceValue(s.shutDown)

	var err error
	if s.reaper, err = startReaper(); err != nil {
		return nil, err
	}
	if err := s.marker.apply(); err != nil {
		return nil, fmt.Errorf("mark the task's processes: %w", err)
	}
	if err := raiseOOMScore(spec.Limits.OOMScoreAdj); err != nil {
		return nil, err
	}
	if s.devNull, err = os.OpenFile(os.DevNull, os.O_RDWR, 0); err != nil {
		return nil, err
	}
	if err = s.cgroup.create(); err == nil {
		s.parent, err = startThread(func() error {
			root, err := s.confine(nil)
			s.useRoot(root)
			return err
		})
	}
	if err != nil {
		return nil, errors.Join(err, s.release())
	}
	return s, nil
}

// confine prepares the thread that starts the task's processes, and returns the root of its view.
func (s *Sandbox) confine(image *Image) (root *os.File, err error) {
	if err := s.cgroup.enter(); err != nil {
		return nil, err
	}
	if err := s.joinNetwork(); err != nil {
		return nil, err
	}
	if root, err = enterView(s.spec, image); err != nil {
		return nil, err
	}
	return root, os.NewSyscallError("set no_new_privs", unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}

// raiseOOMScore undoes the protection that Nomad's service unit gives to all it
// starts. A worker that the kernel may not kill would hang at its memory limit.
func raiseOOMScore(score int) error {
	const path = "/proc/self/oom_score_adj"
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if current, err := strconv.Atoi(strings.TrimSpace(string(text))); err != nil || current >= score {
		return err
	}
	return os.WriteFile(path, []byte(strconv.Itoa(score)), 0)
}

// AsUser runs fn with the task user's rights and the task's view of the files.
// Use it for every path under the allocation's directory, where the task can
// plant symlinks. Files that fn opens stay usable; goroutines that it starts
// have the agent's rights.
func (s *Sandbox) AsUser(fn func() error) error {
	for {
		files := s.files.Load()
		if files.root == nil && !s.spec.User.differs() {
			return fn()
		}
		if err := files.threads.run(fn); !errors.Is(err, ErrClosed) || files == s.files.Load() {
			return err
		}
	}
}

// userFiles is threads that see what the task does, with its rights.
type userFiles struct {
	// root is the top of the task's own view, if it has one.
	root    *os.File
	threads threadPool
}

func (s *Sandbox) useRoot(root *os.File) {
	files := &userFiles{root: root}
	files.threads.prepare = func() error {
		if root != nil {
			if err := changeRoot(int(root.Fd())); err != nil {
				return err
			}
		}
		return s.spec.User.assume()
	}
	if old := s.files.Swap(files); old != nil {
		old.close()
	}
}

func (f *userFiles) close() {
	f.threads.close()
	if f.root != nil {
		closeQuietly(f.root)
	}
}

// InNetwork runs fn in the task's network namespace. Sockets that fn opens stay
// there; goroutines that it starts are outside.
func (s *Sandbox) InNetwork(fn func() error) error {
	if s.spec.Network.Namespace == "" {
		return fn()
	}
	return s.inNetwork.run(fn)
}

func (s *Sandbox) joinNetwork() error {
	if s.spec.Network.Namespace == "" {
		return nil
	}
	namespace, err := os.Open(s.spec.Network.Namespace)
	if err == nil {
		defer closeQuietly(namespace)
		err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
	}
	if err != nil {
		return fmt.Errorf("join the group's network: %w", err)
	}
	return nil
}

// Close kills every process, even those with SkipSweep, and removes the task's cgroups.
func (s *Sandbox) Close() error { return s.close() }

func (s *Sandbox) shutDown() error {
	s.reaper.mu.Lock()
	s.closed = true
	s.reaper.mu.Unlock()
	s.cgroup.kill()
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	err := s.Sweep(ctx)
	s.parent.stop()
	return errors.Join(err, s.release())
}

func (s *Sandbox) release() error {
	s.files.Load().close()
	s.inNetwork.close()
	closeQuietly(s.devNull)
	return s.cgroup.remove()
}
