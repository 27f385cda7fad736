package run

import "time"

// Workers is what a member knows of its own processes. Starting a generation resets
// everything but Warming, Preload, Ports and Interrupted.
type Workers struct {
	// Preparing is zero once the member has all that its workers need.
	Preparing Preparing
	// Pins holds what the member uses, or proposes, for each of Run.Pins that concerns it.
	Pins map[string]string
	// Running is true from the start of a generation until all its processes are gone,
	// descendants included.
	Running bool
	// Succeeded is true when every worker exited 0 and none had been told to stop.
	Succeeded bool
	// Failure is the likeliest first cause among this member's workers so far. A worker that
	// died of being told to stop is not one. It is final once Running is false.
	Failure *Failure
	// Quiet is true while no worker here has shown progress for hang_timeout. The run is hung
	// when every member is quiet, since many scripts print from one rank only.
	Quiet bool
	// Starting qualifies Quiet: no worker here has reached steady progress yet, and start_timeout
	// has not passed.
	Starting bool
	// Stalled is true while a worker that uses its heartbeat file has let it go stale.
	Stalled bool
	// Saving is true while an otherwise silent worker moves file data in bulk. Its peers stall meanwhile.
	Saving bool
	// Warming is true while the next generation's interpreters are not ready yet.
	Warming bool
	Preload Preload
	// Awaiting is the address that must listen before a worker here can be started.
	Awaiting string
	// Ports are reserved for the next generation. They are valid whenever Running is false.
	Ports Ports
	// Overdue counts the workers that were killed because stop_grace ran out.
	Overdue int
	// Interrupted names a signal that told the agent to end, and did not come through Nomad.
	Interrupted string
	// State is final for a generation once Running is false.
	State Holdings
	// Broken is set when this member can never run workers again, and says why.
	Broken string
}

// Preload says how warm a member is. It is zero without preload.
type Preload struct {
	// Next is how its workers would start now, and Started how the latest ones did.
	Next    Warmth `json:"next,omitempty"`
	Started Warmth `json:"started,omitempty"`
	// Reason says why either is partly warm or cold.
	Reason string `json:"reason,omitempty"`
}

// Warmth is how much of a script's imports is done before its start.
type Warmth string

// The degrees of warmth.
const (
	Warm       Warmth = "warm"
	PartlyWarm Warmth = "partly warm"
	// Warming means that the imports are under way.
	Warming Warmth = "warming"
	Cold    Warmth = "cold"
)

// Ports are the free ports that a member offers to the next generation.
type Ports struct {
	// Lead differs from one generation to the next, so that a stale worker cannot join a new store.
	Lead int `json:"lead,omitempty"`
	// Own stay the same where they can, which keeps the change between generations small.
	Own []int `json:"own,omitempty"`
}

// Stop is an order to end the running workers: the stop signal first, SIGKILL after Grace.
// A later order can only shorten the grace.
type Stop struct {
	Grace time.Duration
	// Limit is the setting that Grace comes from, if the workers are meant to checkpoint in it.
	Limit GraceLimit
	// Failed says that the generation is already broken, so a worker that is dying of its own
	// error should be left to finish and give its exit code.
	Failed bool
	// Hung asks for the workers' stacks, and for a Failure that names the likeliest stuck one.
	Hung bool
	// Leaving says that the member will not be in the next generation, if there is one.
	Leaving bool
}

// GraceLimit is the name of a setting that bounds the time to checkpoint.
type GraceLimit string

// The limits.
const (
	StopGraceLimit   GraceLimit = "stop_grace"
	KillTimeoutLimit GraceLimit = "kill_timeout"
)
