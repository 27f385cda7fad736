package sandbox

import (
	"errors"
	"io/fs"
	"time"

	"github.com/prometheus/procfs"
)

// Usage is what a task's processes use together. Times add up from its start.
type Usage struct {
	ProcessUsage
	// Memory and Throttling are nil without the cgroups that count them.
	Memory     *CgroupMemory
	Throttling *Throttling
	ByPid      map[int]ProcessUsage
}

// ProcessUsage is what is known of any process. Its times include those of the
// children that it has waited for.
type ProcessUsage struct {
	UserTime, SystemTime time.Duration
	RSS                  uint64
}

// CgroupMemory is in bytes. Peak is 0 where the kernel does not keep it.
type CgroupMemory struct{ Usage, Peak, Cache, Swap uint64 }

// Throttling is how often and how long a CPU quota held the task back.
type Throttling struct {
	Periods uint64
	Time    time.Duration
}

// Measure reads a running task's usage from outside, so that its agent can
// sleep. The agent's own usage is left out.
func Measure(spec Spec, agentPid int) (Usage, error) {
	group := cgroupOf(spec)
	pids := group.pids()
	if spec.Cgroups.Scope == "" && len(pids) == 0 {
		var err error
		if pids, err = markerOf(spec.ID).pids(); err != nil {
			return Usage{}, err
		}
	}
	procFS, err := procfs.NewDefaultFS()
	if err != nil {
		return Usage{}, err
	}
	u := Usage{ByPid: map[int]ProcessUsage{}}
	for _, pid := range pids {
		own, children, err := readUsage(procFS, pid)
		if errors.As(err, new(*fs.PathError)) {
			continue // it has just ended
		}
		if err != nil {
			return Usage{}, err
		}
		u.add(children)
		if pid != agentPid {
			u.add(own)
			own.add(children)
			u.ByPid[pid] = own
		}
	}
	return u, group.measure(&u)
}

func (u *ProcessUsage) add(other ProcessUsage) {
	u.UserTime += other.UserTime
	u.SystemTime += other.SystemTime
	u.RSS += other.RSS
}

// readUsage returns what a process has used itself, and what the children that it waited for have.
func readUsage(procFS procfs.FS, pid int) (own, children ProcessUsage, err error) {
	process, err := procFS.Proc(pid)
	if err != nil {
		return own, children, err
	}
	stat, err := process.Stat()
	own = ProcessUsage{
		UserTime: ticks(uint64(stat.UTime)), SystemTime: ticks(uint64(stat.STime)), RSS: uint64(stat.ResidentMemory()),
	}
	children = ProcessUsage{UserTime: ticks(uint64(stat.CUTime)), SystemTime: ticks(uint64(stat.CSTime))}
	return own, children, err
}

// ticks converts from the kernel's USER_HZ, which is 100 on all that Go supports.
func ticks(n uint64) time.Duration { return time.Duration(n) * 10 * time.Millisecond }
