package rendezvous

import "time"

// Actions is what a member should do now. Apart from Start and Events they describe a
// state to reach, so carrying them out twice does no harm.
type Actions struct {
	// Publish is what the member's own key should hold.
	Publish Report
	// Start asks for the workers of a generation, once.
	Start *Generation
	Stop  *Stop
	// Write is a check-and-set of the run record. Whoever it succeeds for is the coordinator.
	Write *Write
	// Evict lists member keys to delete, each only if its index is unchanged.
	Evict []Entry
	// Coordinate asks for full snapshots and for Nomad's view of the job.
	Coordinate bool
	// Listen lists the beacons to listen to.
	Listen []Contact
	// CutOff is for the member's own beacon to tell: it cannot use Consul.
	CutOff bool
	// Status is what to show in Consul and to the driver.
	Status Status
	// Events are for the task's event list in Nomad.
	Events []string
	// Exit ends the task. No worker is running by then.
	Exit *Exit
	// Wake is when to step again if nothing else happens. Zero means never.
	Wake time.Time
}

// Write replaces the run record, and sets np keys, in one transaction.
type Write struct {
	Run *Run
	// Index is the modify index that the run key must still have; 0 means that it must be missing.
	Index uint64
	// Seize is set when another session may hold the key.
	Seize bool
	// NP holds new values for np keys, each with the index that the key must still have.
	NP map[string]Text
}

// Exit is the end of a member.
type Exit struct {
	Code     int    `json:"code"`
	Message  string `json:"message"`
	OutOfMem bool   `json:"out_of_memory,omitempty"`
	// KeepRecord leaves the member's key behind, as proof that its workers finished.
	KeepRecord bool `json:"-"`
}

// Activity is a member's state in one word.
type Activity string

// The activities.
const (
	Training Activity = "training"
	Waiting  Activity = "waiting"
	Spare    Activity = "spare"
	Stopping Activity = "stopping"
	Finished Activity = "finished"
)

// Status is what a member is doing.
type Status struct {
	Activity   Activity `json:"activity"`
	Generation uint64   `json:"generation"`
	// Members is the size of that generation.
	Members int `json:"members,omitempty"`
	// NodeRank is -1 for a member that holds no seat in a running generation.
	NodeRank  int `json:"node_rank"`
	FirstRank int `json:"first_rank"`
	// Sentence stays the same while nothing changes, as each new text is a write to Consul's log.
	Sentence string `json:"sentence"`
}
