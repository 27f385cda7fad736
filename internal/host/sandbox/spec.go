package sandbox

// Spec says how one start of a task is confined. Only ID, User and TaskDir are
// needed; a zero field restricts nothing.
type Spec struct {
	// ID is unique to one start of one task.
	ID       string
	User     User
	TaskDir  string
	AllocDir string // holds TaskDir; always reachable, even below Hidden

	Limits Limits
	// Cgroups is where the task's control groups go, from UseCgroups.
	Cgroups Cgroups

	// Devices were granted to the task. DeniedDevices cannot be opened.
	Devices       []Device
	DeniedDevices []DeviceNode

	Mounts []Mount
	// Hidden files and directories look empty to the task.
	Hidden  []string
	Network Network
}

// Limits hold for all of a task's processes together, and not for its agent.
type Limits struct {
	MemoryBytes         int64
	ReservedMemoryBytes int64 // reclaimed last when the host is short
	CPUShares           int64
	CPUQuotaMicros      int64
	CPUPeriodMicros     int64
	Cores               string // such as "0-3,8"
	OOMScoreAdj         int
}

// Cgroups names a task's control groups. Either the v2 or the v1 fields are set.
type Cgroups struct {
	// Scope is the v2 group that carries the limits. The processes live in a child of it.
	Scope string
	// Controllers maps each v1 controller to the task's directory in its hierarchy.
	Controllers map[string]string
	// NomadOwned is the one directory among these that Nomad made and will remove.
	NomadOwned string
}

// Device is a device node that the task may use.
type Device struct {
	HostPath string
	TaskPath string
	ReadOnly bool
}

// DeviceNode identifies a device to the kernel, whatever its path.
type DeviceNode struct {
	Block bool
	Major uint32
	Minor uint32
}

// Mount shows a host path to the task. A relative TaskPath starts at TaskDir.
type Mount struct {
	HostPath string
	TaskPath string
	ReadOnly bool
	// FollowHost lets the task see what the host later mounts below HostPath.
	FollowHost bool
}

// Network is the task's network, where it is not the host's.
type Network struct {
	Namespace string // path of the group's network namespace
	// ResolvConf and Hosts replace the contents of those files in /etc.
	ResolvConf string
	Hosts      string
}
