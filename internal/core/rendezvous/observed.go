package rendezvous

import (
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// Observed is everything that a member can see at one moment. Step does not change it.
type Observed struct {
	// Store is the latest read of Consul, or nil before the first.
	Store *run.Snapshot
	// Outage says why Consul cannot be reached, and is empty while it can.
	Outage  string
	Workers run.Workers
	// Links has an entry for each contact in the last Actions.Listen that has been dialled.
	Links map[string]Link
	// Job is the latest read of Nomad, or nil. Only the coordinator needs it.
	Job *run.Job
	// LeaveBy is set once Nomad has asked the task to stop, to the time when it must be gone.
	LeaveBy time.Time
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
