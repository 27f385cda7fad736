package sandbox

// Spec says how one start of a task is confined. It is stored in the task's
// handle, so that a later driver can Reclaim what a killed agent left. Only ID,
// User and TaskDir are needed; a zero field restricts nothing.
type Spec struct {
	// ID is unique to one start of one task.
	ID       string `json:"id"`
	User     User   `json:"user"`
	TaskDir  string `json:"task_dir"`
	AllocDir string `json:"alloc_dir,omitempty"` // holds TaskDir; always reachable, even below Hidden

	Limits Limits `json:"limits,omitzero"`
	// Cgroups is where the task's control groups go, from PlanCgroups.
	Cgroups Cgroups `json:"cgroups,omitzero"`

	// Devices were granted to the task. DeniedDevices cannot be opened.
	Devices       []Device     `json:"devices,omitempty"`
	DeniedDevices []DeviceNode `json:"denied_devices,omitempty"`

	Mounts []Mount `json:"mounts,omitempty"`
	// Hidden files and directories look empty to the task.
	Hidden  []string `json:"hidden,omitempty"`
	Network Network  `json:"network,omitzero"`
}

// Limits hold for all of a task's processes together, and not for its agent.
type Limits struct {
	MemoryBytes         int64  `json:"memory_bytes,omitempty"`
	ReservedMemoryBytes int64  `json:"reserved_memory_bytes,omitempty"` // reclaimed last when the host is short
	CPUShares           int64  `json:"cpu_shares,omitempty"`
	CPUQuotaMicros      int64  `json:"cpu_quota_micros,omitempty"`
	CPUPeriodMicros     int64  `json:"cpu_period_micros,omitempty"`
	Cores               string `json:"cores,omitempty"` // such as "0-3,8"
	OOMScoreAdj         int    `json:"oom_score_adj,omitempty"`
}

// Cgroups names a task's control groups. Either the v2 or the v1 fields are set.
type Cgroups struct {
	// Scope is the v2 group that carries the limits. The processes live in a child of it.
	Scope string `json:"scope,omitempty"`
	// Controllers maps each v1 controller to the task's directory in its hierarchy.
	Controllers map[string]string `json:"controllers,omitempty"`
	// Borrowed is the one directory among these that Nomad made and will remove.
	Borrowed string `json:"borrowed,omitempty"`
}

// Device is a device node that the task may use.
type Device struct {
	HostPath string `json:"host_path"`
	TaskPath string `json:"task_path,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// DeviceNode identifies a device to the kernel, whatever its path.
type DeviceNode struct {
	Block bool   `json:"block,omitempty"`
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`
}

// Mount shows a host path to the task. A relative TaskPath starts at TaskDir.
type Mount struct {
	HostPath string `json:"host_path"`
	TaskPath string `json:"task_path"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// FollowHost lets the task see what the host later mounts below HostPath.
	FollowHost bool `json:"follow_host,omitempty"`
}

// Network is the task's network, where it is not the host's.
type Network struct {
	Namespace string `json:"namespace,omitempty"` // path of the group's network namespace
	// ResolvConf and Hosts replace the contents of those files in /etc.
	ResolvConf string `json:"resolv_conf,omitempty"`
	Hosts      string `json:"hosts,omitempty"`
}
