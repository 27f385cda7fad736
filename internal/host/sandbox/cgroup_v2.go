package sandbox

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"
)

// cgroupV2 is a scope that carries the limits, and a leaf in it for the
// processes. Nomad keeps the scope through a task's restarts; the leaf, and the
// device filter on it, belong to one start.
type cgroupV2 struct {
	spec Spec
	leaf string
	// leafDir is open between create and remove.
	leafDir *os.File
}

func (c *cgroupV2) scope() string { return c.spec.Cgroups.Scope }

func (c *cgroupV2) ownsScope() bool { return c.scope() != c.spec.Cgroups.NomadOwned }

func (c *cgroupV2) create() (err error) {
	if err := makeCgroup(c.scope()); err != nil {
		return err
	}
	if err := writeSettings(c.scope(), c.settings()...); err != nil {
		return err
	}
	if err := makeCgroup(c.leaf); err != nil {
		return err
	}
	if c.leafDir, err = os.Open(c.leaf); err != nil {
		return err
	}
	if len(c.spec.DeniedDevices) == 0 {
		return nil
	}
	return attachDeviceFilter(c.leafDir, c.spec.DeniedDevices)
}

func (c *cgroupV2) settings() (settings []setting) {
	limits := c.spec.Limits
	add := func(file string, value any) { settings = append(settings, setting{file: file, value: value}) }
	if limits.MemoryBytes > 0 {
		add("memory.max", limits.MemoryBytes)
		settings = append(settings, setting{file: "memory.swap.max", value: 0, optional: true})
	}
	if limits.ReservedMemoryBytes > 0 {
		add("memory.low", limits.ReservedMemoryBytes)
	}
	if limits.CPUShares > 0 {
		// The linear map of 2..262144 onto 1..10000 that Nomad's own drivers use.
		add("cpu.weight", 1+(limits.cpuShares()-2)*9999/262142)
	}
	if limits.CPUQuotaMicros > 0 {
		add("cpu.max", fmt.Sprintf("%d %d", limits.CPUQuotaMicros, limits.cpuPeriod()))
	}
	if limits.Cores != "" {
		add("cpuset.cpus", limits.Cores)
	}
	return settings
}

// enter gives the calling thread the task's cores, for its children to inherit. Before Linux 6.3, a
// process that is started inside a cgroup may not get that group's.
func (c *cgroupV2) enter() error {
	if c.spec.Limits.Cores == "" {
		return nil
	}
	cores, err := cpuset.Parse(c.spec.Limits.Cores)
	if err != nil {
		return fmt.Errorf("the task's cores: %w", err)
	}
	var mask unix.CPUSet
	for _, core := range cores.List() {
		mask.Set(core)
	}
	// This is refused if the agent may itself use none of them. The cgroup then has to do.
	_ = unix.SchedSetaffinity(0, &mask)
	return nil
}

func (c *cgroupV2) place(attr *syscall.SysProcAttr) {
	attr.UseCgroupFD, attr.CgroupFD = true, int(c.leafDir.Fd())
}

func (c *cgroupV2) pids() []int { return cgroupPids(c.leaf) }

func (c *cgroupV2) kill() {
	// Before Linux 5.14 this fails, and the callers' own killing does it all.
	_ = writeSettings(c.leaf, setting{file: "cgroup.kill", value: 1})
}

func (c *cgroupV2) oomKills() uint64 { return optionalCounters(c.scope(), "memory.events")["oom_kill"] }

func (c *cgroupV2) pinnedMemory() (uint64, bool) {
	stat := optionalCounters(c.scope(), "memory.stat")
	return stat["anon"] + stat["shmem"] + stat["pagetables"] + stat["slab_unreclaimable"], len(stat) > 0 && c.spec.Limits.MemoryBytes > 0
}

func (c *cgroupV2) measure(u *Usage) error {
	var r counterReader
	cpu := r.read(c.scope(), "cpu.stat")
	micros := func(name string) time.Duration { return time.Duration(cpu[name]) * time.Microsecond }
	u.UserTime, u.SystemTime = micros("user_usec"), micros("system_usec")
	u.Throttling = &Throttling{Periods: cpu["nr_throttled"], Time: micros("throttled_usec")}
	if stat := optionalCounters(c.scope(), "memory.stat"); len(stat) > 0 {
		u.RSS = stat["anon"]
		u.Memory = &CgroupMemory{
			Usage: r.read(c.scope(), "memory.current")[""],
			Peak:  optionalCounters(c.scope(), "memory.peak")[""],
			Cache: stat["file"],
			Swap:  optionalCounters(c.scope(), "memory.swap.current")[""],
		}
	}
	return r.err
}

func (c *cgroupV2) remove() error {
	if c.leafDir != nil {
		closeQuietly(c.leafDir)
	}
	if err := removeCgroup(c.leaf); err != nil || !c.ownsScope() {
		return err
	}
	return removeCgroup(c.scope())
}
