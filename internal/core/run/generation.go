package run

import "nomad-driver-elastic/internal/base/format"

// Generation is a numbered, unchanging assignment of ranks and addresses to members.
type Generation struct {
	// Number counts from 1 within a run.
	Number uint64 `json:"number"`
	// Restarts is how much of the run's budget was used when the generation formed.
	Restarts int `json:"restarts"`
	// Reason says in a sentence why it formed.
	Reason string `json:"reason,omitempty"`
	// LeadPorts holds, for each role, one more free port on that role's first member.
	LeadPorts map[string]int `json:"lead_ports,omitempty"`
	// Seats is in node-rank order. The members of a role need not be adjacent.
	Seats []Seat `json:"seats,omitempty"`
	// State is nil unless every member keeps training state.
	State *Resume `json:"state,omitempty"`

	Unknown format.Unknown `json:"-"`
}

// Seat is one member's place in a generation.
type Seat struct {
	Member  string `json:"member"`
	Alloc   string `json:"alloc"`
	Node    string `json:"node"`
	Role    string `json:"role"`
	Address string `json:"address"`
	// Beacon is the host:port on which the member's agent shows that it is alive.
	Beacon  string `json:"beacon,omitempty"`
	Workers int    `json:"workers"`
	// Ports are free ports on Address, as many as the framework asked for.
	Ports []int `json:"ports,omitempty"`
	// DeviceType is "gpu", "npu" and so on, or empty for a member without devices.
	DeviceType string `json:"device_type,omitempty"`
	// Auxiliary marks a server: the run succeeds without waiting for it to exit.
	Auxiliary bool `json:"auxiliary,omitempty"`
	// Peer is nil for a member that keeps no training state.
	Peer *Peer `json:"peer,omitempty"`

	Unknown format.Unknown `json:"-"`
}

// NodeRank returns the position of a member, or -1 if it has no seat.
func (g Generation) NodeRank(member string) int {
	for i := range g.Seats {
		if g.Seats[i].Member == member {
			return i
		}
	}
	return -1
}

// FirstRank returns the global rank of the first worker at a node rank.
func (g Generation) FirstRank(nodeRank int) int {
	rank := 0
	for i := range nodeRank {
		rank += g.Seats[i].Workers
	}
	return rank
}

// WorldSize returns the number of workers.
func (g Generation) WorldSize() int { return g.FirstRank(len(g.Seats)) }

// Master returns the address of node rank 0 and the port kept free there for the framework's store.
func (g Generation) Master() (address string, port int) {
	return g.Seats[0].Address, g.LeadPorts[g.Seats[0].Role]
}
