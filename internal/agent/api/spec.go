// Package api is the driver's way to start and reach an agent.
//
// An agent outlives the driver and the Nomad client, and so a driver may find agents of any
// earlier release. What passes between them after the start is therefore versioned: the routes
// under /v1/ on the agent's socket, and the files in its state directory.
package api

import (
	"syscall"
	"time"

	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/host/cache"
	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/host/sandbox"
)

// Command is the first argument that makes the plugin's binary run as an agent.
const Command = "agent"

// Spec is all that an agent needs. It holds tokens, so it goes through a pipe and is never stored.
type Spec struct {
	Dir    StateDir
	Job    store.JobID
	Prefix string
	Consul client.Settings
	Nomad  client.Settings
	// ClientEnv holds the operator's CONSUL_* and NOMAD_* variables.
	ClientEnv map[string]string
	// Identity is the task's workload identity, if its jobspec hands that out.
	Identity string
	// QuotaFile is where the node's processes count their connections.
	QuotaFile string

	Self        run.Profile
	Slots       []run.Slot
	Task        framework.Task
	Traits      framework.Traits
	Sandbox     sandbox.Spec
	Environment Environment
	// Hook is true for a task with a lifecycle block. It is no member, and runs once.
	Hook bool

	WorkDir, ScratchDir    string
	StdoutPath, StderrPath string
	MappedPorts            []int
}

// Environment is what the node has for a task's image, project and packages.
type Environment struct {
	Cache cache.Cache
	// EnvsKind is the kind of the cache's entries that the task may see. It is empty without requirements.
	EnvsKind string
	// UV is the program's path in the task's view, or empty if the node has none.
	UV string
	// PullEnv is the environment of the helper that pulls.
	PullEnv []string
	Drivers devices.DriverFiles
}

// Status is what an agent says of itself.
type Status struct {
	Job    store.JobID `json:"job"`
	Alloc  string      `json:"alloc"`
	Task   string      `json:"task"`
	Role   string      `json:"role"`
	Member string      `json:"member"`
	Status run.Status  `json:"status"`
	// Run is the run as this member knows it, or nil.
	Run *run.Run `json:"run,omitempty"`
}

// Event is a line for a task's event list.
type Event struct {
	At      time.Time `json:"at"`
	Message string    `json:"message"`
}

// StopRequest is the body of POST /v1/stop.
type StopRequest struct {
	Within time.Duration `json:"within_ns"`
}

// SignalRequest is the body of POST /v1/signal.
type SignalRequest struct {
	Signal syscall.Signal `json:"signal"`
}
