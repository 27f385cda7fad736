package driver

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// sandboxSpec says how to confine one start of a task on this node.
func sandboxSpec(task *pb.TaskConfig, id string, user sandbox.User, stateRoot string) (spec sandbox.Spec, err error) {
	spec = sandbox.Spec{
		ID:       id,
		User:     user,
		AllocDir: task.GetAllocDir(),
		TaskDir:  filepath.Join(task.GetAllocDir(), task.GetName()),
		Limits:   taskLimits(task.GetResources()),
		// Other allocations' directories hold their secrets.
		Hidden: []string{stateRoot, filepath.Dir(task.GetAllocDir())},
	}
	if spec.Mounts, err = taskMounts(task.GetMounts()); err != nil {
		return spec, err
	}
	if spec.Devices, spec.DeniedDevices, err = taskDevices(task); err != nil {
		return spec, err
	}
	if spec.Network, err = taskNetwork(task, os.ReadFile); err != nil {
		return spec, err
	}
	spec.PlanCgroups(task.GetResources().GetLinuxResources().GetCpusetCgroup())
	return spec, nil
}

func taskLimits(resources *pb.Resources) sandbox.Limits {
	linux, memory := resources.GetLinuxResources(), resources.GetAllocatedResources().GetMemory()
	toBytes := func(megabytes int64) int64 { return min(megabytes, math.MaxInt64>>20) << 20 }
	limits := sandbox.Limits{
		MemoryBytes:     toBytes(memory.GetMemoryMb()),
		CPUShares:       linux.GetCpuShares(),
		CPUQuotaMicros:  linux.GetCpuQuota(),
		CPUPeriodMicros: linux.GetCpuPeriod(),
		Cores:           linux.GetCpusetCpus(),
		OOMScoreAdj:     int(linux.GetOomScoreAdj()),
	}
	// With memory_max, memory is only what is reserved. -1 is no limit.
	if ceiling := memory.GetMemoryMaxMb(); ceiling < 0 || ceiling > memory.GetMemoryMb() {
		limits.ReservedMemoryBytes, limits.MemoryBytes = limits.MemoryBytes, toBytes(max(ceiling, 0))
	}
	return limits
}

func taskMounts(given []*pb.TaskMount) (mounts []sandbox.Mount, err error) {
	for _, m := range given {
		mode := m.GetPropagationMode()
		if mode != "" && mode != "private" && mode != "host-to-task" {
			return nil, fmt.Errorf(`propagation_mode = %q at %q: workers cannot mount, so use "private" or "host-to-task"`, mode, m.GetTaskPath())
		}
		mounts = append(mounts, sandbox.Mount{
			HostPath: m.GetHostPath(), TaskPath: m.GetTaskPath(), ReadOnly: m.GetReadonly(), FollowHost: mode == "host-to-task",
		})
	}
	return mounts, nil
}

func taskDevices(task *pb.TaskConfig) (granted []sandbox.Device, denied []sandbox.DeviceNode, err error) {
	var paths []string
	for _, d := range task.GetDevices() {
		access := d.GetCgroupPermissions()
		granted = append(granted, sandbox.Device{
			HostPath: d.GetHostPath(), TaskPath: d.GetTaskPath(), ReadOnly: access != "" && !strings.Contains(access, "w"),
		})
		paths = append(paths, d.GetHostPath())
	}
	found, err := grant.Parse(task.GetDeviceEnv())
	if err != nil {
		return nil, nil, err
	}
	withheld, err := devices.Withheld(found, paths)
	for _, node := range withheld {
		denied = append(denied, sandbox.DeviceNode{Block: node.Block, Major: node.Major, Minor: node.Minor})
	}
	return granted, denied, err
}
