package driver

import (
	"fmt"
	"math"
	"path/filepath"

	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin"
)

// sandboxSpec says how to confine one start of a task on this node.
func sandboxSpec(plugin pluginConfig, task *nomadplugin.Task, f facts) (spec sandbox.Spec, err error) {
	spec = sandbox.Spec{
		ID:       f.memberID,
		User:     f.account.User,
		AllocDir: task.AllocDir,
		TaskDir:  filepath.Join(task.AllocDir, task.Name),
		Limits:   taskLimits(task.Resources),
		Devices:  taskDevices(task.Devices),
		// Other allocations' directories hold their secrets.
		Hidden: append([]string{plugin.StateDir, filepath.Dir(task.AllocDir)}, secretFiles(plugin, f.environ)...),
	}
	if f.config.Requirements != "" {
		// The task gets its own part of it as a mount.
		spec.Hidden = append(spec.Hidden, plugin.Cache.Dir)
	}
	for _, node := range f.withheldDevices {
		spec.DeniedDevices = append(spec.DeniedDevices, sandbox.DeviceNode(node))
	}
	if spec.Mounts, err = taskMounts(task.Mounts); err != nil {
		return spec, err
	}
	if spec.Network, err = taskNetwork(task.Network, f.hostResolver, f.upstreamResolver); err != nil {
		return spec, err
	}
	spec.UseCgroups(f.cgroups)
	return spec, nil
}

func taskLimits(resources nomadplugin.Resources) sandbox.Limits {
	toBytes := func(megabytes int64) int64 { return min(megabytes, math.MaxInt64>>20) << 20 }
	limits := sandbox.Limits{
		MemoryBytes:     toBytes(resources.MemoryMB),
		CPUShares:       resources.CPUShares,
		CPUQuotaMicros:  resources.CPUQuotaMicros,
		CPUPeriodMicros: resources.CPUPeriodMicros,
		Cores:           resources.Cores,
		OOMScoreAdj:     resources.OOMScoreAdj,
	}
	// With memory_max, memory is only what is reserved. -1 is no limit.
	if resources.MemoryMaxMB < 0 || resources.MemoryMaxMB > resources.MemoryMB {
		limits.ReservedMemoryBytes, limits.MemoryBytes = limits.MemoryBytes, toBytes(max(resources.MemoryMaxMB, 0))
	}
	return limits
}

func taskMounts(given []nomadplugin.Mount) (mounts []sandbox.Mount, err error) {
	for _, m := range given {
		if m.Propagation != "" && m.Propagation != "private" && m.Propagation != "host-to-task" {
			return nil, fmt.Errorf(
				`propagation_mode = %q at %q: workers cannot mount, so use "private" or "host-to-task"`,
				m.Propagation, m.TaskPath)
		}
		mounts = append(mounts, sandbox.Mount{
			HostPath: m.HostPath, TaskPath: m.TaskPath, ReadOnly: m.ReadOnly,
			FollowHost: m.Propagation == "host-to-task",
		})
	}
	return mounts, nil
}

func taskDevices(given []nomadplugin.DeviceNode) (granted []sandbox.Device) {
	for _, node := range given {
		granted = append(granted, sandbox.Device{HostPath: node.HostPath, TaskPath: node.TaskPath, ReadOnly: node.ReadOnly()})
	}
	return granted
}
