package sandbox

import "syscall"

// A cgroup is a task's control groups, in either version of the interface.
type cgroup interface {
	// create makes the groups and sets their limits.
	create() error
	// enter and place, between them, put new processes into the groups. The
	// first runs once on the thread that starts them, the second for each.
	enter() error
	place(*syscall.SysProcAttr)
	pids() []int
	// kill kills all members at once, where the kernel can.
	kill()
	oomKills() uint64
	remove() error
}

func cgroupOf(Spec) cgroup { return noCgroup{} }

type noCgroup struct{}

func (noCgroup) create() error              { return nil }
func (noCgroup) enter() error               { return nil }
func (noCgroup) place(*syscall.SysProcAttr) {}
func (noCgroup) pids() []int                { return nil }
func (noCgroup) kill()                      {}
func (noCgroup) oomKills() uint64           { return 0 }
func (noCgroup) remove() error              { return nil }
