// Package agent is the process that supervises one member, and the driver's way to reach it.
//
// An agent outlives the driver and the Nomad client, and so a driver may find agents of any
// earlier release. What passes between them after the start is therefore versioned: the routes
// under /v1/ on the agent's socket, and the files in its state directory.
package agent

import (
	"nomad-driver-elastic/internal/endpoint"
	"nomad-driver-elastic/internal/framework"
	"nomad-driver-elastic/internal/rendezvous"
	"nomad-driver-elastic/internal/sandbox"
	"nomad-driver-elastic/internal/store"
)

// Command is the first argument that makes the plugin's binary run as an agent.
const Command = "agent"

// Spec is all that an agent needs. It holds tokens, so it goes through a pipe and is never stored.
type Spec struct {
	Dir    StateDir
	Job    store.JobID
	Prefix string
	Consul endpoint.Settings
	Nomad  endpoint.Settings
	// ClientEnv holds the operator's CONSUL_* and NOMAD_* variables.
	ClientEnv map[string]string

	Self    rendezvous.Profile
	Slots   []rendezvous.Slot
	Task    framework.Task
	Traits  framework.Traits
	Sandbox sandbox.Spec

	WorkDir, ScratchDir    string
	StdoutPath, StderrPath string
	MappedPorts            []int
}

// Status is what an agent says of itself.
type Status struct {
	Job    store.JobID       `json:"job"`
	Alloc  string            `json:"alloc"`
	Task   string            `json:"task"`
	Role   string            `json:"role"`
	Member string            `json:"member"`
	Status rendezvous.Status `json:"status"`
	// Run is the run as this member knows it, or nil.
	Run *rendezvous.Run `json:"run,omitempty"`
}
