package sandbox

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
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
	u := Usage{ByPid: map[int]ProcessUsage{}}
	for _, pid := range pids {
		text, err := os.ReadFile(procFile(pid, "stat"))
		if err != nil {
			continue // it has just ended
		}
		own, children, err := parseStat(string(text))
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

// parseStat reads /proc/<pid>/stat.
func parseStat(text string) (own, children ProcessUsage, err error) {
	// The numbers that proc(5) gives the fields. The name before the third may hold anything.
	const state, utime, stime, cutime, cstime, rss = 3, 14, 15, 16, 17, 24
	fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	if len(fields) <= rss-state {
		return own, children, fmt.Errorf("process status %q is too short", text)
	}
	number := func(field int) uint64 {
		n, invalid := strconv.ParseUint(fields[field-state], 10, 64)
		if invalid != nil {
			err = fmt.Errorf("process status %q: %w", text, invalid)
		}
		return n
	}
	own = ProcessUsage{UserTime: ticks(number(utime)), SystemTime: ticks(number(stime)), RSS: number(rss) * uint64(os.Getpagesize())}
	children = ProcessUsage{UserTime: ticks(number(cutime)), SystemTime: ticks(number(cstime))}
	return own, children, err
}

// ticks converts from the kernel's USER_HZ, which is 100 on all that Go supports.
func ticks(n uint64) time.Duration { return time.Duration(n) * 10 * time.Millisecond }
