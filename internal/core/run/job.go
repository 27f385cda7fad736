package run

import "nomad-driver-elastic/internal/base/format"

// Job is what Nomad says of the job.
type Job struct {
	Ref   JobRef
	Slots []Slot
	// Allocs holds the allocations that are pending or running on a client.
	Allocs []Alloc
	// Scheduling is true while Nomad has yet to look at the job's latest change.
	Scheduling bool
	// Blocked tells the user which allocations Nomad cannot place, and why. Logic reads BlockedBy.
	Blocked   string
	BlockedBy Obstacle
}

// Obstacle is the reason code for allocations that Nomad does not place. It is empty if there are none.
type Obstacle string

// The obstacles.
const (
	// NoRoom means that suitable nodes exist, but are full.
	NoRoom Obstacle = "no_room"
	// NoNode means that no node could take the allocations even when empty.
	NoNode Obstacle = "no_node"
	// Drained means that a drain stopped allocations of a batch job, which Nomad does not replace.
	Drained Obstacle = "drained"
	// ClientAway means that Nomad holds the places of allocations whose client it does not hear from.
	ClientAway Obstacle = "client_away"
)

// Slot is one elastic task of the job.
type Slot struct {
	Group string `json:"group"`
	Task  string `json:"task"`
	// Role is empty where the jobspec leaves it to be filled in on the client.
	Role  string `json:"role,omitempty"`
	Count int    `json:"count"`
	// Movable is true if Nomad reschedules the group's failed allocations.
	Movable bool `json:"movable,omitempty"`

	Unknown format.Unknown `json:"-"`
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
