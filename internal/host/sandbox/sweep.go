package sandbox

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"
)

// Sweep kills every process of the task but those with SkipSweep, and waits
// until they are gone.
//
// However a process detaches, its oldest living ancestor is a child of this
// one. So killing children until none is left kills them all.
func (s *Sandbox) Sweep(ctx context.Context) error {
	for {
		left, reaped, err := s.killChildren()
		if err != nil || len(left) == 0 {
			return err
		}
		select {
		case <-reaped:
		case <-ctx.Done():
			return fmt.Errorf("processes %v still run after SIGKILL: %w", left, ctx.Err())
		}
	}
}

func (s *Sandbox) killChildren() (killed []int, reaped <-chan struct{}, err error) {
	r := s.reaper
	r.mu.Lock()
	defer r.mu.Unlock()
	children, err := r.children()
	if err != nil {
		return nil, nil, fmt.Errorf("list processes: %w", err)
	}
	ownSession, _ := unix.Getsid(0)
	for _, pid := range children {
		session, _ := unix.Getsid(pid)
		leader := r.running[session]
		if session == ownSession || leader != nil && (leader.sandbox != s || leader.skipSweep && !s.closed) {
			continue
		}
		if leader != nil {
			leader.noteKill()
		}
		// The whole group at once saves a round for each level of the tree.
		if group, err := unix.Getpgid(pid); err == nil && group > 1 {
			_ = unix.Kill(-group, unix.SIGKILL)
		}
		_ = unix.Kill(pid, unix.SIGKILL)
		killed = append(killed, pid)
	}
	return killed, r.reaped, nil
}
