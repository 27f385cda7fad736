package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"nomad-driver-elastic/internal/agent/peer"
	"nomad-driver-elastic/internal/core/run"
)

// ballotsKept is several rounds' worth, for a member that has yet to hear a result.
const ballotsKept = 16

var errVetoed = errors.New("another member could not take part")

// vote is what a member says on a ballot. The result has the greatest of each field.
type vote struct {
	Step int64 `json:"step,omitempty"`
	// The result has the least of these two.
	LowestStep   int64   `json:"lowest_step,omitempty"`
	LowestSample float64 `json:"lowest_sample,omitempty"`

	Sample  float64 `json:"sample,omitempty"`
	Seconds float64 `json:"seconds,omitempty"`
	Staying bool    `json:"staying,omitempty"`
	Persist bool    `json:"persist,omitempty"`
	// Exposed says that a crash would leave no worker to rescue the state from.
	Exposed bool `json:"exposed,omitempty"`
	// Veto closes the ballot at once.
	Veto bool `json:"veto,omitempty"`
}

func (v vote) with(other vote) vote {
	return vote{
		max(v.Step, other.Step), min(v.LowestStep, other.LowestStep), min(v.LowestSample, other.LowestSample),
		max(v.Sample, other.Sample), max(v.Seconds, other.Seconds),
		v.Staying || other.Staying, v.Persist || other.Persist, v.Exposed || other.Exposed, v.Veto || other.Veto,
	}
}

// A ballot is how the members of a generation agree without Consul. Node rank 0 keeps it.
type ballot struct {
	generation uint64
	name       string
	voters     map[string]bool
	result     vote
	closed     chan struct{}
}

func (b *ballot) cast(voter string, v vote, members int) {
	if len(b.voters) >= members || b.result.Veto {
		return
	}
	if len(b.voters) > 0 {
		v = v.with(b.result)
	}
	if b.result, b.voters[voter] = v, true; len(b.voters) == members || v.Veto {
		close(b.closed)
	}
}

func (k *Keeper) ballotNamed(generation uint64, name string) *ballot {
	i := slices.IndexFunc(k.ballots, func(b *ballot) bool { return b.generation == generation && b.name == name })
	if i >= 0 {
		return k.ballots[i]
	}
	b := &ballot{generation: generation, name: name, voters: map[string]bool{}, closed: make(chan struct{})}
	k.ballots = append(k.ballots[max(len(k.ballots)+1-ballotsKept, 0):], b)
	return b
}

// serveBallot answers with the result. A request with no vote only waits for it, and a repeated one does no harm.
func (k *Keeper) serveBallot(patience context.Context, w http.ResponseWriter, r *http.Request) {
	number, voter := numberIn(r.PathValue("generation")), peer.KeyOf(r)
	var seats []run.Seat
	if !k.await(patience, func() bool {
		if k.record.Generation.Number == number {
			seats = k.record.Generation.Seats
		}
		return k.record.Generation.Number >= number
	}) {
		askAgain(w)
		return
	}
	var v *vote
	seated := slices.ContainsFunc(seats, func(seat run.Seat) bool { return seat.Peer != nil && seat.Peer.Key == voter })
	if err := json.Unmarshal([]byte(r.FormValue("vote")), &v); err != nil || !seated {
		http.Error(w, "that generation is over", http.StatusGone)
		return
	}
	k.mu.Lock()
	b := k.ballotNamed(number, r.PathValue("name"))
	if v != nil {
		b.cast(voter, *v, len(seats))
	}
	k.mu.Unlock()
	select {
	case <-b.closed:
		_ = json.NewEncoder(w).Encode(b.result)
	case <-patience.Done():
		askAgain(w)
	}
}

// agree returns when all members have voted, or one has vetoed. With a nil vote it only waits for that.
func (g *Generation) agree(ctx context.Context, name string, v *vote) (result vote, err error) {
	text, _ := json.Marshal(v)
	path := fmt.Sprintf("ballots/%d/%s?vote=%s", g.assignment.Number, name, url.QueryEscape(string(text)))
	if err = g.getJSON(ctx, g.assignment.Holder(0), path, &result); err == nil && result.Veto {
		err = errVetoed
	}
	return result, err
}
