package nomadplugin

import (
	"strings"

	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// Task is what Nomad says of a task that it starts or recovers.
type Task struct {
	// ID is unique to one start of the task.
	ID               string
	Name, Group      string
	AllocID          string
	JobID, Namespace string
	NodeID, NodeName string
	// Config is the task's config block, for its schema to decode. A recovered task has none.
	Config []byte
	User   string
	// The jobspec controls Env. Only device plugins write DeviceEnv.
	Env, DeviceEnv map[string]string

	AllocDir               string
	StdoutPath, StderrPath string

	Resources Resources
	Mounts    []Mount
	Devices   []DeviceNode
	Network   Network
}

// Resources is a task's share of the node.
type Resources struct {
	// MemoryMaxMB is 0 if the jobspec has no memory_max, and -1 for no limit.
	MemoryMB, MemoryMaxMB int64

	CPUShares, CPUQuotaMicros, CPUPeriodMicros int64
	// Cores are the reserved ones, such as "0-3,8".
	Cores string
	// CoresCgroup is the cgroup that Nomad made for the task's cores. It need not exist.
	CoresCgroup string
	OOMScoreAdj int
}

// Mount shows a file or directory of the host to a task.
type Mount struct {
	HostPath, TaskPath string
	ReadOnly           bool
	// Propagation is a volume's propagation_mode. A device plugin cannot set it.
	Propagation string
}

// DeviceNode is a device file that a task may use.
type DeviceNode struct {
	HostPath, TaskPath string
	// Permissions is some of the letters "rwm", as a cgroup takes them.
	Permissions string
}

// ReadOnly reports whether the task may not write to the device.
func (n DeviceNode) ReadOnly() bool {
	return n.Permissions != "" && !strings.Contains(n.Permissions, "w")
}

// Network is the network block of a task's group.
type Network struct {
	// Namespace is the path of the group's network namespace, or "" in the host's network.
	Namespace string
	// Hostname and Address are the group's own entry for /etc/hosts.
	Hostname, Address string
	Ports             []Port
	DNS               DNS
}

// Port is a port of the host that Nomad gave to the group.
type Port struct {
	HostIP string
	Number int
	// To is the port inside a bridge network. It is 0 or less if the jobspec names none.
	To int
}

// DNS is the group's dns block.
type DNS struct{ Servers, Searches, Options []string }

func decodeTask(config *pb.TaskConfig) *Task {
	task := &Task{
		ID: config.GetId(), Name: config.GetName(), Group: config.GetTaskGroupName(), AllocID: config.GetAllocId(),
		JobID: config.GetJobId(), Namespace: config.GetNamespace(),
		NodeID: config.GetNodeId(), NodeName: config.GetNodeName(),
		Config: config.GetMsgpackDriverConfig(), User: config.GetUser(),
		Env: config.GetEnv(), DeviceEnv: config.GetDeviceEnv(),
		AllocDir: config.GetAllocDir(), StdoutPath: config.GetStdoutPath(), StderrPath: config.GetStderrPath(),
		Resources: decodeResources(config.GetResources()), Network: decodeNetwork(config),
	}
	for _, m := range config.GetMounts() {
		task.Mounts = append(task.Mounts, Mount{
			HostPath: m.GetHostPath(), TaskPath: m.GetTaskPath(),
			ReadOnly: m.GetReadonly(), Propagation: m.GetPropagationMode(),
		})
	}
	for _, d := range config.GetDevices() {
		task.Devices = append(task.Devices, DeviceNode{
			HostPath: d.GetHostPath(), TaskPath: d.GetTaskPath(), Permissions: d.GetCgroupPermissions(),
		})
	}
	return task
}

func decodeResources(resources *pb.Resources) Resources {
	linux, memory := resources.GetLinuxResources(), resources.GetAllocatedResources().GetMemory()
	return Resources{
		MemoryMB: memory.GetMemoryMb(), MemoryMaxMB: memory.GetMemoryMaxMb(),
		CPUShares: linux.GetCpuShares(), CPUQuotaMicros: linux.GetCpuQuota(), CPUPeriodMicros: linux.GetCpuPeriod(),
		Cores: linux.GetCpusetCpus(), CoresCgroup: linux.GetCpusetCgroup(), OOMScoreAdj: int(linux.GetOomScoreAdj()),
	}
}

func decodeNetwork(config *pb.TaskConfig) Network {
	isolation, dns := config.GetNetworkIsolationSpec(), config.GetDns()
	network := Network{
		Namespace: isolation.GetPath(),
		Hostname:  isolation.GetHosts().GetHostname(), Address: isolation.GetHosts().GetAddress(),
		DNS: DNS{Servers: dns.GetServers(), Searches: dns.GetSearches(), Options: dns.GetOptions()},
	}
	for _, p := range config.GetResources().GetPorts() {
		network.Ports = append(network.Ports, Port{
			HostIP: p.GetHostIp(), Number: int(p.GetValue()), To: int(p.GetTo()),
		})
	}
	return network
}
