// Package jobspec turns the config block of an elastic task into checked values.
package jobspec

import (
	"syscall"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// DefaultRole is the role of a task that names none.
const DefaultRole = "trainer"

// Config is a task's checked configuration, with its defaults filled in.
type Config struct {
	Command string
	Args    []string
	// Framework is in lower case.
	Framework string
	Role      string
	// NProc is 0 when it is left to the number of devices.
	NProc int
	// ShareDevices allows more workers than devices.
	ShareDevices bool
	StopSignal   syscall.Signal
	// HangTimeout is 0 when hangs are not looked for.
	HangTimeout time.Duration
	// StartTimeout is how long a new generation may take to show its first progress.
	StartTimeout time.Duration
	Preload      []string
	Address      string
	Interface    string
	// WorkDir is absolute, or relative to the task directory.
	WorkDir string
	// LogMaxFiles and LogMaxBytes bound each worker's log.
	LogMaxFiles int
	LogMaxBytes int64
	Policy      run.Policy
	// Image, Project and Requirements are prepared in that order, within PrepareTimeout.
	Image, Project, Requirements string
	PrepareTimeout               time.Duration
	// RegistryAuth is the path of the task's own Docker config.
	RegistryAuth string
	// These are nil when their block is absent.
	State    *State
	Paddle   *Paddle
	DIEngine *DIEngine
}

// Paddle is the paddle block as typed. The framework checks it.
type Paddle struct {
	IPs          []string `json:"ips"`
	StartPort    *int     `json:"start_port"`
	SortIP       bool     `json:"sort_ip"`
	ElasticLevel *int     `json:"elastic_level"`
}

// DIEngine is the di_engine block as typed. The framework checks it.
type DIEngine struct {
	Topology        string `json:"topology"`
	ParallelWorkers *int   `json:"parallel_workers"`
	MQType          string `json:"mq_type"`
	PlatformSpec    string `json:"platform_spec"`
}

// OwnUser stands for a user that no other job has, in place of a task's user.
const OwnUser = "@own"
