package driver

import (
	"time"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/host/sandbox"
)

// handleV1 is the stored form of a handle. It shares no type with other packages, so that a change
// to one of those cannot change the format. At most it breaks a conversion below.
type handleV1 struct {
	Agent      agentV1   `json:"agent"`
	Sandbox    sandboxV1 `json:"sandbox"`
	Job        jobV1     `json:"job"`
	Prefix     string    `json:"prefix"`
	Member     string    `json:"member"`
	Static     bool      `json:"static,omitempty"`
	StopSignal int       `json:"stop_signal"`
	StartedAt  time.Time `json:"started_at"`
}

type agentV1 struct {
	Dir string `json:"dir"`
	Pid int    `json:"pid"`
}

type jobV1 struct {
	Namespace string `json:"namespace"`
	Job       string `json:"job"`
}

type sandboxV1 struct {
	ID            string         `json:"id"`
	User          userV1         `json:"user"`
	TaskDir       string         `json:"task_dir"`
	AllocDir      string         `json:"alloc_dir,omitempty"`
	Limits        limitsV1       `json:"limits,omitzero"`
	Cgroups       cgroupsV1      `json:"cgroups,omitzero"`
	Devices       []deviceV1     `json:"devices,omitempty"`
	DeniedDevices []deviceNodeV1 `json:"denied_devices,omitempty"`
	Mounts        []mountV1      `json:"mounts,omitempty"`
	Hidden        []string       `json:"hidden,omitempty"`
	Network       networkV1      `json:"network,omitzero"`
}

type userV1 struct {
	Name   string   `json:"name"`
	Home   string   `json:"home,omitempty"`
	UID    uint32   `json:"uid"`
	GID    uint32   `json:"gid"`
	Groups []uint32 `json:"groups,omitempty"`
}

type limitsV1 struct {
	MemoryBytes         int64  `json:"memory_bytes,omitempty"`
	ReservedMemoryBytes int64  `json:"reserved_memory_bytes,omitempty"`
	CPUShares           int64  `json:"cpu_shares,omitempty"`
	CPUQuotaMicros      int64  `json:"cpu_quota_micros,omitempty"`
	CPUPeriodMicros     int64  `json:"cpu_period_micros,omitempty"`
	Cores               string `json:"cores,omitempty"`
	OOMScoreAdj         int    `json:"oom_score_adj,omitempty"`
}

type cgroupsV1 struct {
	Scope       string            `json:"scope,omitempty"`
	Controllers map[string]string `json:"controllers,omitempty"`
	NomadOwned  string            `json:"borrowed,omitempty"`
}

type deviceV1 struct {
	HostPath string `json:"host_path"`
	TaskPath string `json:"task_path,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

type deviceNodeV1 struct {
	Block bool   `json:"block,omitempty"`
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`
}

type mountV1 struct {
	HostPath   string `json:"host_path"`
	TaskPath   string `json:"task_path"`
	ReadOnly   bool   `json:"read_only,omitempty"`
	FollowHost bool   `json:"follow_host,omitempty"`
}

type networkV1 struct {
	Namespace  string `json:"namespace,omitempty"`
	ResolvConf string `json:"resolv_conf,omitempty"`
	Hosts      string `json:"hosts,omitempty"`
}

func toV1(h handle) handleV1 {
	s := h.Sandbox
	return handleV1{
		Agent: agentV1{Dir: string(h.Agent.Dir), Pid: h.Agent.Pid},
		Sandbox: sandboxV1{
			ID: s.ID, User: userV1(s.User), TaskDir: s.TaskDir, AllocDir: s.AllocDir, Hidden: s.Hidden,
			Limits: limitsV1(s.Limits), Cgroups: cgroupsV1(s.Cgroups), Network: networkV1(s.Network),
			Devices:       convert(s.Devices, func(d sandbox.Device) deviceV1 { return deviceV1(d) }),
			DeniedDevices: convert(s.DeniedDevices, func(n sandbox.DeviceNode) deviceNodeV1 { return deviceNodeV1(n) }),
			Mounts:        convert(s.Mounts, func(m sandbox.Mount) mountV1 { return mountV1(m) }),
		},
		Job: jobV1(h.Job), Prefix: h.Prefix, Member: h.Member,
		Static: h.Static, StopSignal: h.StopSignal, StartedAt: h.StartedAt,
	}
}

func fromV1(h handleV1) handle {
	s := h.Sandbox
	return handle{
		Agent: api.Ref{Dir: api.StateDir(h.Agent.Dir), Pid: h.Agent.Pid},
		Sandbox: sandbox.Spec{
			ID: s.ID, User: sandbox.User(s.User), TaskDir: s.TaskDir, AllocDir: s.AllocDir, Hidden: s.Hidden,
			Limits: sandbox.Limits(s.Limits), Cgroups: sandbox.Cgroups(s.Cgroups), Network: sandbox.Network(s.Network),
			Devices: convert(s.Devices, func(d deviceV1) sandbox.Device { return sandbox.Device(d) }),
			DeniedDevices: convert(s.DeniedDevices, func(n deviceNodeV1) sandbox.DeviceNode {
				return sandbox.DeviceNode(n)
			}),
			Mounts: convert(s.Mounts, func(m mountV1) sandbox.Mount { return sandbox.Mount(m) }),
		},
		Job: store.JobID(h.Job), Prefix: h.Prefix, Member: h.Member,
		Static: h.Static, StopSignal: h.StopSignal, StartedAt: h.StartedAt,
	}
}

func convert[From, To any](items []From, each func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, each(item))
	}
	return converted
}
