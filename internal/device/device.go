// Package device is nomad-device-elastic: it finds accelerators, reports their health and
// statistics to Nomad, and tells a task's driver how to hand them over.
package device

import (
	"os"

	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/nomadplugin"
)

// Source finds one family of devices. Stats may be called while Discover runs.
type Source interface {
	// Discover returns the devices that are there now, in order. It can return some beside an error.
	Discover() ([]Device, error)
	// Stats measures a device that Discover returned. The first one is the summary.
	Stats(Device) []Stat
}

// Group is what a jobspec asks for, as vendor/type/model.
type Group struct{ Vendor, Type, Model string }

func (g Group) String() string { return g.Vendor + "/" + g.Type + "/" + g.Model }

// Device is one unit that Nomad can allocate.
type Device struct {
	Group Group
	// ID is unique on the machine, as Nomad reserves by ID alone.
	ID string
	// Problem is empty while the source knows of no fault. Its files are checked for it.
	Problem string

	// Visible is the device's entry in the variable VisibleEnv.
	Visible    string
	VisibleEnv string
	// Renumber and MIG are as in grant.Reservation.
	Renumber, MIG bool

	// Own nodes are kept from tasks that were not given the device. Shared ones are not.
	Own, Shared []Path
	Mounts      []Mount
	Env         map[string]string

	// These are zero when they are not known.
	PCIBusID      string
	MemoryMiB     int64
	DriverVersion string
	// Attributes are further facts, the same for the whole group.
	Attributes map[string]nomadplugin.Attribute
}

// Path is a device node.
type Path struct {
	Host, Task  string
	Permissions string
}

// HostPath returns a node that a task reads and writes where the host has it.
func HostPath(path string) Path { return Path{Host: path, Task: path, Permissions: "rw"} }

// Mount is a file or folder that a task needs in order to use a device.
type Mount struct {
	Host, Task string
	ReadOnly   bool
}

// Stat is one measurement.
type Stat struct {
	Name, Unit string
	Value      int64
	// OutOf is 0 when the value is not part of a whole.
	OutOf int64
}

// MemoryStat reports device memory, given in bytes.
func MemoryStat(used, total uint64) Stat {
	return Stat{Name: "Memory", Unit: "MiB", Value: int64(used >> 20), OutOf: int64(total >> 20)}
}

// fault says why the device cannot be used right now, or nothing.
func (d Device) fault() string {
	if d.Problem != "" {
		return d.Problem
	}
	for _, paths := range [][]Path{d.Own, d.Shared} {
		for _, path := range paths {
			if _, err := devices.StatNode(path.Host); err != nil {
				return err.Error()
			}
		}
	}
	for _, mount := range d.Mounts {
		if _, err := os.Stat(mount.Host); err != nil {
			return err.Error()
		}
	}
	return ""
}

// nodes returns those of the device's own nodes that exist.
func (d Device) nodes() []devices.Node {
	var nodes []devices.Node
	for _, path := range d.Own {
		if node, err := devices.StatNode(path.Host); err == nil {
			nodes = append(nodes, node)
		}
	}
	return nodes
}
