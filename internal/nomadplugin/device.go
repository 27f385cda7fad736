package nomadplugin

import (
	"context"
	"time"
)

// DevicePlugin offers devices to Nomad. A method that takes send streams to Nomad until its context ends.
type DevicePlugin interface {
	Fingerprint(ctx context.Context, send func([]DeviceGroup) error) error
	// Reserve says what a task needs in order to use the devices that Nomad picked for it.
	Reserve(ids []string) (Reservation, error)
	Stats(ctx context.Context, interval time.Duration, send func([]DeviceGroupStats) error) error
}

// DeviceName is what a jobspec asks for, as vendor/type/model.
type DeviceName struct{ Vendor, Type, Model string }

// DeviceGroup is the devices of one name.
type DeviceGroup struct {
	Name       DeviceName
	Devices    []Device
	Attributes map[string]Attribute
}

// Device is one unit that Nomad can allocate.
type Device struct {
	ID string
	// Problem is empty for a healthy device.
	Problem  string
	PCIBusID string
}

// Reservation is what one device request adds to a task. Nomad merges those of all the task's requests.
type Reservation struct {
	Env    map[string]string
	Mounts []Mount
	Nodes  []DeviceNode
}

// DeviceGroupStats is one sample of a group's devices, by ID.
type DeviceGroupStats struct {
	Name    DeviceName
	Devices map[string]DeviceStats
}

// DeviceStats is one sample of a device. "nomad node status" shows only the summary, unless asked for more.
type DeviceStats struct {
	At      time.Time
	Summary StatValue
	Values  map[string]StatValue
}

// StatValue is a text or, if that is empty, a number.
type StatValue struct {
	Text string
	// OutOf is 0 when the number is not part of a whole.
	Number, OutOf int64
	Unit          string
}
