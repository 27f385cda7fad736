package rendezvous

import "time"

// Observed is everything that a member can see at one moment. Step does not change it.
type Observed struct {
	// Store is the latest read of Consul, or nil before the first.
	Store *Snapshot
	// Outage says why Consul cannot be reached, and is empty while it can.
	Outage  string
	Workers Workers
	// Links has an entry for each contact in the last Actions.Listen that has been dialled.
	Links map[string]Link
	// Job is the latest read of Nomad, or nil. Only the coordinator needs it.
	Job *Job
	// LeaveBy is set once Nomad has asked the task to stop, to the time when it must be gone.
	LeaveBy time.Time
}

// Snapshot is one consistent read of a job's keys.
type Snapshot struct {
	// Run is nil if the key is missing or unreadable.
	Run *Run
	// Index is the run key's modify index, or 0 if the key is missing.
	Index uint64
	// Held is true while a coordinator's session holds the run key.
	Held bool
	// Damaged says why the run key cannot be read. Newer marks a format from a later release.
	Damaged string
	Newer   bool

	// Full is true when the fields below were read too.
	Full bool
	// Members is sorted by id.
	Members []Entry
	// NP holds the np keys by name.
	NP map[string]Text
	// Unreadable names the member keys that could not be decoded, each with the reason.
	Unreadable []string
}

// Entry is a member's record as Consul holds it.
type Entry struct {
	*Member
	// Index is the key's modify index.
	Index uint64
	// Held is true while the member's session holds the key.
	Held bool
}

// Text is a plain-text key and its modify index.
type Text struct {
	Value string
	Index uint64
}

// Link is what this member hears from another one's beacon.
type Link struct {
	// Silent is true when nothing was heard for half a lease.
	Silent bool
	// Closed is true when the peer's machine answers that the agent is no longer there.
	Closed bool
	// Heard is true if the beacon was ever heard. If not, a firewall may be in the way.
	Heard bool
	// CutOff is true while the beacon says that its member cannot use Consul.
	CutOff bool
}

// Job is what Nomad says of the job.
type Job struct {
	Ref   JobRef
	Slots []Slot
	// Allocs holds the allocations that are pending or running on a client.
	Allocs []Alloc
	// Scheduling is true while Nomad has yet to look at the job's latest change.
	Scheduling bool
	// Blocked says which allocations Nomad cannot place, and why.
	Blocked string
}

// Slot is one elastic task of the job.
type Slot struct {
	Group string `json:"group"`
	Task  string `json:"task"`
	// Role is empty where the jobspec leaves it to be filled in on the client.
	Role  string `json:"role,omitempty"`
	Count int    `json:"count"`
	// Movable is true if Nomad reschedules the group's failed allocations.
	Movable bool `json:"movable,omitempty"`
}

// Alloc is one allocation of the job.
type Alloc struct {
	ID    string
	Group string
	// Outgoing is true once Nomad has decided to stop it.
	Outgoing bool
	// Troubled is true when its task has already exited once, so it is not worth waiting for.
	Troubled bool
}
