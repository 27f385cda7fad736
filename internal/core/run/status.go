package run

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
