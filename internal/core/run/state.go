package run

import (
	"cmp"
	"errors"
	"slices"

	"nomad-driver-elastic/internal/base/format"
)

// Peer is how to reach a member that keeps training state, and how to know that it is that member.
type Peer struct {
	Address string `json:"address"`
	// Key is its public key, which is new each time the task starts.
	Key string `json:"key"`

	Unknown format.Unknown `json:"-"`
}

// CopyID names the training state that one generation had after so many steps.
type CopyID struct {
	Generation uint64 `json:"generation"`
	Step       int64  `json:"step"`
}

// Compare orders copies from the oldest to the newest.
func (c CopyID) Compare(other CopyID) int {
	return cmp.Or(cmp.Compare(c.Step, other.Step), cmp.Compare(c.Generation, other.Generation))
}

// Piece is what one member saved of a copy. Replicated state has one piece, and any member's will do.
// Sharded state has one for each node rank.
type Piece struct {
	CopyID
	Index int `json:"index,omitempty"`
	Of    int `json:"of"`
	// Digest is that of its manifest, which lists its files.
	Digest string `json:"digest"`

	Unknown format.Unknown `json:"-"`
}

// Is reports whether two records name the same piece.
func (p Piece) Is(other Piece) bool {
	return p.CopyID == other.CopyID && p.Digest == other.Digest && p.Index == other.Index
}

// Holdings is the training state in a member's memory.
type Holdings struct {
	// Run is the run that it belongs to.
	Run    string  `json:"run,omitempty"`
	Pieces []Piece `json:"pieces,omitempty"`
	// Reached is the most steps that a worker here had done in the member's latest generation.
	Reached int64 `json:"reached,omitempty"`
	// Unsaved is true while the newest of it is not in state.dir, and could be.
	Unsaved bool `json:"unsaved,omitempty"`
	// Refused holds the digests of the bequests that the member could not take.
	Refused []string `json:"refused,omitempty"`
	// Origin is reported by node rank 0 alone.
	Origin *Origin `json:"origin,omitempty"`
}

// Resume is where a generation takes its training state from.
type Resume struct {
	// Copy is nil if no whole one is in memory.
	Copy *Copy `json:"copy,omitempty"`
	// Reached is the most steps that the generation before is known to have done.
	Reached int64 `json:"reached,omitempty"`
	// LookInDir has node rank 0 look for a better copy in state.dir. See [Resume.Prefers].
	LookInDir bool `json:"look_in_dir,omitempty"`
	// Failures counts the failures in a row after Reached steps.
	Failures int `json:"failures,omitempty"`
	// Suspect, if not 0, is the step from which copies may be the cause of those.
	Suspect int64 `json:"suspect,omitempty"`

	Unknown format.Unknown `json:"-"`
}

// Prefers reports whether a copy of so many steps is a better one to resume from than Copy.
func (r *Resume) Prefers(step int64) bool {
	switch {
	case r.Copy == nil:
		return true
	case r.Suspects(step):
		return false
	}
	return step > r.Copy.Step || r.Suspects(r.Copy.Step)
}

// Suspects reports whether a copy of so many steps is to be used only for lack of any other.
func (r *Resume) Suspects(step int64) bool { return r.Suspect > 0 && step >= r.Suspect }

// Copy is a whole copy, and who has it.
type Copy struct {
	CopyID
	// Pieces is in order of index.
	Pieces []HeldPiece `json:"pieces"`
	// Outsiders are the holders that have no seat.
	Outsiders []Peer `json:"outsiders,omitempty"`

	Unknown format.Unknown `json:"-"`
}

// HeldPiece is a piece of a Copy.
type HeldPiece struct {
	Digest string `json:"digest"`
	// Holders are node ranks. The numbers go on through the Outsiders.
	Holders []int `json:"holders"`

	Unknown format.Unknown `json:"-"`
}

// Handover moves training state off the members that are leaving, before they go.
type Handover struct {
	// Reached is the most steps that any member has reported of the generation that ended.
	Reached  int64     `json:"reached,omitempty"`
	Bequests []Bequest `json:"bequests,omitempty"`
	// NoHeir is true while every member is leaving.
	NoHeir bool `json:"no_heir,omitempty"`
	// Released members hold nothing that another could take.
	Released []string `json:"released,omitempty"`

	Unknown format.Unknown `json:"-"`
}

// Bequest tells one member to fetch a piece from another.
type Bequest struct {
	Piece Piece `json:"piece"`
	From  Peer  `json:"from"`
	To    Peer  `json:"to"`

	Unknown format.Unknown `json:"-"`
}

// Keep is what a member should be doing with its training state.
type Keep struct {
	// Persist asks for the newest copy in state.dir.
	Persist bool
	Inherit []Bequest
}

// Source is the kind of place that a generation's state came from.
type Source string

// The sources.
const (
	FromNowhere   Source = "none"
	FromMemory    Source = "memory"
	FromDirectory Source = "directory"
	// FromCheckpoint is a trainer's own checkpoint.
	FromCheckpoint Source = "checkpoint"
)

// Origin is where a generation's workers did resume.
type Origin struct {
	Generation uint64 `json:"generation"`
	Source     Source `json:"source"`
	Step       int64  `json:"step"`
	// StepsLost is nil if no member of the generation before is left to tell.
	StepsLost *int64 `json:"steps_lost"`
	Sentence  string `json:"sentence"`
}

func (g Generation) checkState() error {
	if g.State == nil {
		return nil
	}
	if slices.ContainsFunc(g.Seats, func(seat Seat) bool { return seat.Peer == nil }) {
		return errors.New("its generation has state, and a member that keeps none")
	}
	if held := g.State.Copy; held != nil {
		unknown := func(holder int) bool { return holder < 0 || holder >= len(g.Seats)+len(held.Outsiders) }
		unheld := func(piece HeldPiece) bool {
			return len(piece.Holders) == 0 || slices.ContainsFunc(piece.Holders, unknown)
		}
		if len(held.Pieces) == 0 || slices.ContainsFunc(held.Pieces, unheld) {
			return errors.New("a piece of its state has no holder")
		}
	}
	return nil
}

// Holder returns one of HeldPiece.Holders.
func (g Generation) Holder(number int) Peer {
	if number < len(g.Seats) {
		return *g.Seats[number].Peer
	}
	return g.State.Copy.Outsiders[number-len(g.Seats)]
}

// Admits reports whether the member with a key may read or supply the run's state.
func (r *Run) Admits(key string) bool {
	return slices.ContainsFunc(r.Generation.Seats, func(seat Seat) bool { return seat.Peer != nil && seat.Peer.Key == key }) ||
		slices.ContainsFunc(r.Handover.Bequests, func(bequest Bequest) bool { return bequest.To.Key == key })
}

// Ward returns the node rank whose shards a member holds too. Each has one such holder, which is on
// another machine unless one machine has over half of the members.
func (g Generation) Ward(nodeRank int) int {
	byNode, counts, most := make([]int, len(g.Seats)), map[string]int{}, 0
	for i, seat := range g.Seats {
		counts[seat.Node]++
		byNode[i], most = i, max(most, counts[seat.Node])
	}
	slices.SortStableFunc(byNode, func(a, b int) int { return cmp.Compare(g.Seats[a].Node, g.Seats[b].Node) })
	return byNode[(slices.Index(byNode, nodeRank)+min(most, len(byNode)/2))%len(byNode)]
}
