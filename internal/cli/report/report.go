// Package report says how a job is doing. Its types are the output of `elastic status --json`:
// within one Format, fields are added and never changed or removed.
package report

import "time"

// Format is the version of the JSON.
const Format = 1

// State is how a job is doing, in one word.
type State string

// The states.
const (
	Training  State = "training"
	Waiting   State = "waiting"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	// Stopped is a run that never ended, but has no members left and none to come.
	Stopped State = "stopped"
	// Yielded is a job that a driver has scaled to 0 for a while, so that another can form.
	Yielded State = "yielded"
	// Damaged is a run whose record cannot be read.
	Damaged State = "damaged"
)

// Over reports whether nothing more will happen unless the job is run again.
func (s State) Over() bool { return s == Succeeded || s == Failed || s == Stopped }

// List is all jobs.
type List struct {
	Format   int      `json:"format"`
	Jobs     []Job    `json:"jobs"`
	Warnings []string `json:"warnings"`
}

// Job is one job.
type Job struct {
	Format    int    `json:"format"`
	Namespace string `json:"namespace"`
	Job       string `json:"job"`
	Service   string `json:"service"`
	State     State  `json:"state"`
	// Reason is what the job waits for, or how it ended.
	Reason string `json:"reason"`
	// ReasonCodes says for programs what the run's coordinator has put into Reason.
	ReasonCodes []string `json:"reason_codes,omitempty"`
	// Incident is what ended the last generation, until the next one forms.
	Incident string `json:"incident"`
	ExitCode int    `json:"exit_code"`

	Generation  uint64 `json:"generation"`
	WorldSize   int    `json:"world_size"`
	Restarts    int    `json:"restarts"`
	MaxRestarts int    `json:"max_restarts"`

	Began           *time.Time `json:"began"`
	ElapsedSeconds  float64    `json:"elapsed_seconds"`
	TrainingSeconds float64    `json:"training_seconds"`

	Roles       []Role       `json:"roles"`
	Members     []Member     `json:"members"`
	History     []Generation `json:"history"`
	LastFailure *Failure     `json:"last_failure"`
	Warnings    []string     `json:"warnings"`
	// Resumed is nil until the workers of a generation with training state have begun their loop.
	Resumed *Resumed `json:"resumed,omitempty"`
	// FeaturesOff is empty unless the generation has members of an earlier release.
	FeaturesOff []FeatureOff `json:"features_off,omitempty"`
}

// Resumed is where the latest generation took its training state from.
type Resumed struct {
	// Source is "memory", "directory", "checkpoint" or "none".
	Source string `json:"source"`
	Step   int64  `json:"step"`
	// StepsLost is nil where that is not known.
	StepsLost *int64 `json:"steps_lost"`
	Message   string `json:"message"`
}

// FeatureOff is a feature that is off because some members lack it.
type FeatureOff struct {
	Feature string `json:"feature"`
	// Members and Allocs are the ids of those members and of their allocations.
	Members []string `json:"members"`
	Allocs  []string `json:"allocs"`
}

// Role is the size of one role.
type Role struct {
	Name string `json:"name"`
	NP   string `json:"np"`
	Step int    `json:"np_step"`
	// Count is how many allocations Nomad is asked for, Members how many have ranks.
	Count   int `json:"count"`
	Members int `json:"members"`
	Spares  int `json:"spares"`
}

// MemberState is what a member is doing, in one word.
type MemberState string

// The states of a member.
const (
	MemberTraining MemberState = "training"
	// MemberPreparing is fetching its image, its project or its packages.
	MemberPreparing MemberState = "preparing"
	MemberStarting  MemberState = "starting"
	MemberWaiting   MemberState = "waiting"
	MemberStopping  MemberState = "stopping"
	MemberSpare     MemberState = "spare"
	MemberBanned    MemberState = "banned"
	MemberFinished  MemberState = "finished"
	MemberFailed    MemberState = "failed"
	// MemberSilent has a rank in a running generation, but no session in Consul.
	MemberSilent MemberState = "silent"
	MemberGone   MemberState = "gone"
)

// Member is one allocation's task. Those with ranks come first, in order.
type Member struct {
	// NodeRank is nil, and Ranks empty, for a member that is not in the latest generation.
	NodeRank *int        `json:"node_rank"`
	Ranks    []int       `json:"ranks"`
	State    MemberState `json:"state"`
	Role     string      `json:"role"`
	Node     string      `json:"node"`
	Alloc    string      `json:"alloc"`
	Address  string      `json:"address"`
	// Devices are ids, of the one DeviceType.
	DeviceType string   `json:"device_type"`
	Devices    []string `json:"devices"`
	// Preparing says how far a member in that state has got.
	Preparing string `json:"preparing,omitempty"`
	// Preload is nil for a member without it.
	Preload *Preload `json:"preload,omitempty"`
}

// Preload is how warm a member is: "warm", "partly warm", "warming" or "cold".
type Preload struct {
	// Started is how its latest workers began, and empty before the first. Next is how they would now.
	Started string `json:"started"`
	Next    string `json:"next"`
	// Reason says why either is partly warm or cold.
	Reason string `json:"reason"`
}

// Generation is one of the latest generations.
type Generation struct {
	Number  uint64    `json:"generation"`
	Members int       `json:"members"`
	Workers int       `json:"workers"`
	Began   time.Time `json:"began"`
	Seconds float64   `json:"seconds"`
	// DowntimeSeconds passed between the generation before and this one.
	DowntimeSeconds float64 `json:"downtime_seconds"`
	// Cause and Reason say why it formed. The first has no cause.
	Cause  string `json:"cause"`
	Reason string `json:"reason"`
}

// Failure is the worker that failed first in the latest incident that was a failure.
type Failure struct {
	Message     string `json:"message"`
	Generation  uint64 `json:"generation"`
	Rank        int    `json:"rank"`
	Node        string `json:"node"`
	Alloc       string `json:"alloc"`
	ExitCode    int    `json:"exit_code"`
	Signal      string `json:"signal"`
	OutOfMemory bool   `json:"out_of_memory"`
	Hung        bool   `json:"hung"`
	// Detail is the traceback, or the last lines of output.
	Detail string `json:"detail"`
	Peers  int    `json:"peers_stopped"`
}
