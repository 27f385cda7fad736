package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// The v1 controllers that a task uses.
const (
	memoryController  = "memory"
	cpuController     = "cpu"
	cpuacctController = "cpuacct"
	cpusetController  = "cpuset"
	devicesController = "devices"
)

// cgroupV1 is one group in each controller's hierarchy.
type cgroupV1 struct{ spec Spec }

func (c cgroupV1) dir(controller string) string { return c.spec.Cgroups.Controllers[controller] }

func (c cgroupV1) create() error {
	for controller, dir := range c.spec.Cgroups.Controllers {
		// Nomad keeps up its shared cpuset, but leaves that of reserved cores empty.
		if dir == c.spec.Cgroups.NomadOwned && c.spec.Limits.Cores == "" {
			continue
		}
		if err := makeCgroup(dir); err != nil {
			return err
		}
		if controller == cpusetController {
			if err := inheritCpuset(dir); err != nil {
				return err
			}
		}
		if err := writeSettings(dir, c.settings(controller)...); err != nil {
			return err
		}
	}
	return nil
}

// inheritCpuset fills in a new cpuset, which starts with no cores and no memory.
func inheritCpuset(dir string) error {
	for _, file := range []string{"cpuset.mems", "cpuset.cpus"} {
		value, err := os.ReadFile(filepath.Join(filepath.Dir(dir), file))
		if err != nil {
			return err
		}
		if err := writeSettings(dir, setting{file: file, value: strings.TrimSpace(string(value))}); err != nil {
			return err
		}
	}
	return nil
}

func (c cgroupV1) settings(controller string) (settings []setting) {
	limits := c.spec.Limits
	add := func(file string, value any) { settings = append(settings, setting{file: file, value: value}) }
	switch controller {
	case memoryController:
		if limits.MemoryBytes > 0 {
			add("memory.limit_in_bytes", limits.MemoryBytes)
			add("memory.swappiness", 0)
			settings = append(settings, setting{file: "memory.memsw.limit_in_bytes", value: limits.MemoryBytes, optional: true})
		}
		if limits.ReservedMemoryBytes > 0 {
			add("memory.soft_limit_in_bytes", limits.ReservedMemoryBytes)
		}
	case cpuController:
		if limits.CPUShares > 0 {
			add("cpu.shares", limits.cpuShares())
		}
		if limits.CPUQuotaMicros > 0 {
			add("cpu.cfs_period_us", limits.cpuPeriod())
			add("cpu.cfs_quota_us", limits.CPUQuotaMicros)
		}
	case cpusetController:
		if limits.Cores != "" {
			add("cpuset.cpus", limits.Cores)
		}
	case devicesController:
		for _, node := range c.spec.DeniedDevices {
			kind := "c"
			if node.Block {
				kind = "b"
			}
			add("devices.deny", fmt.Sprintf("%s %d:%d rwm", kind, node.Major, node.Minor))
		}
	}
	return settings
}

// enter moves the calling thread alone. Memory is charged to the group of a
// process's main thread, and only main threads are picked for an OOM kill, so
// the agent stays outside the limit.
func (c cgroupV1) enter() error {
	for _, dir := range c.spec.Cgroups.Controllers {
		if err := writeSettings(dir, setting{file: "tasks", value: 0}); err != nil {
			return fmt.Errorf("enter the task's cgroup: %w", err)
		}
	}
	return nil
}

func (cgroupV1) place(*syscall.SysProcAttr) {}

func (c cgroupV1) pids() []int {
	for _, dir := range c.spec.Cgroups.Controllers {
		if dir != c.spec.Cgroups.NomadOwned {
			return cgroupPids(dir)
		}
	}
	return nil
}

func (cgroupV1) kill() {}

func (c cgroupV1) oomKills() uint64 {
	if c.dir(memoryController) == "" {
		return 0
	}
	return optionalCounters(c.dir(memoryController), "memory.oom_control")["oom_kill"]
}

func (c cgroupV1) pinnedMemory() (uint64, bool) {
	dir := c.dir(memoryController)
	if dir == "" || c.spec.Limits.MemoryBytes == 0 {
		return 0, false
	}
	stat := optionalCounters(dir, "memory.stat")
	return stat["total_rss"] + stat["total_shmem"] + optionalCounters(dir, "memory.kmem.usage_in_bytes")[""], true
}

func (c cgroupV1) measure(u *Usage) error {
	var r counterReader
	if dir := c.dir(memoryController); dir != "" {
		stat := r.read(dir, "memory.stat")
		u.RSS = stat["total_rss"]
		u.Memory = &CgroupMemory{
			Usage: r.read(dir, "memory.usage_in_bytes")[""],
			Peak:  r.read(dir, "memory.max_usage_in_bytes")[""],
			Cache: stat["total_cache"],
			Swap:  stat["total_swap"],
		}
	}
	if dir := c.dir(cpuacctController); dir != "" {
		stat := r.read(dir, "cpuacct.stat")
		u.UserTime, u.SystemTime = ticks(stat["user"]), ticks(stat["system"])
	}
	if dir := c.dir(cpuController); dir != "" {
		stat := optionalCounters(dir, "cpu.stat")
		u.Throttling = &Throttling{Periods: stat["nr_throttled"], Time: time.Duration(stat["throttled_time"])}
	}
	return r.err
}

func (c cgroupV1) remove() (err error) {
	for _, dir := range c.spec.Cgroups.Controllers {
		if dir != c.spec.Cgroups.NomadOwned {
			err = errors.Join(err, removeCgroup(dir))
		}
	}
	return err
}
