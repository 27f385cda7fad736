package driver

import (
	"slices"

	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin"
)

// taskKey stays the same when Nomad restarts a task in place.
type taskKey struct{ alloc, name string }

func keyOf(task *nomadplugin.Task) taskKey { return taskKey{task.AllocID, task.Name} }

// rememberDevices keeps what a recovered task had. The first release's device plugin, and those of
// other makers, leave no other trace of it.
func (d *driver) rememberDevices(task *nomadplugin.Task, had sandbox.Spec) {
	var files grant.Files
	for _, node := range had.Devices {
		files.Nodes = append(files.Nodes, grant.File{Host: node.HostPath, Task: node.TaskPath, ReadOnly: node.ReadOnly})
	}
	for _, mount := range had.Mounts {
		files.Mounts = append(files.Mounts, grant.File{Host: mount.HostPath, Task: mount.TaskPath, ReadOnly: mount.ReadOnly})
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.recoveredDevices[keyOf(task)] = files
}

// restoreDevices gives a task back the nodes and mounts of its devices, which a Nomad client forgets
// when it restarts.
func (d *driver) restoreDevices(task *nomadplugin.Task) error {
	files, err := grant.ParseFiles(task.DeviceEnv)
	if err != nil || len(task.Devices) > 0 {
		return err
	}
	if len(files.Nodes) == 0 {
		d.mu.Lock()
		files = d.recoveredDevices[keyOf(task)]
		d.mu.Unlock()
	}
	if len(files.Nodes) == 0 {
		return nil
	}
	for _, file := range files.Nodes {
		node := nomadplugin.DeviceNode{HostPath: file.Host, TaskPath: file.Task, Permissions: "rw"}
		if file.ReadOnly {
			node.Permissions = "r"
		}
		if !slices.Contains(task.Devices, node) {
			task.Devices = append(task.Devices, node)
		}
	}
	for _, file := range files.Mounts {
		if !slices.ContainsFunc(task.Mounts, func(mount nomadplugin.Mount) bool { return mount.TaskPath == file.Task }) {
			task.Mounts = append(task.Mounts, nomadplugin.Mount{HostPath: file.Host, TaskPath: file.Task, ReadOnly: file.ReadOnly})
		}
	}
	return nil
}
