package state

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"nomad-driver-elastic/internal/agent/state/copies"
	"nomad-driver-elastic/internal/core/run"
)

// maxShardedMembers keeps the holders of every piece within the run record.
const maxShardedMembers = 2048

// An offer is one rank's state while its worker writes it.
type offer struct {
	id         run.CopyID
	sharded    bool
	head, body *copies.Buffer
}

// takeOffer returns the files to write, or none if the member has that state, or a newer one.
func (w *worker) takeOffer(c call) (_ []*os.File, err error) {
	w.dropOffer()
	if c.Sharded && len(w.assignment.Seats) > maxShardedMembers {
		return nil, fmt.Errorf("sharded state is kept for up to %d members", maxShardedMembers)
	}
	o := &offer{id: run.CopyID{Generation: w.assignment.Number, Step: c.Step}, sharded: c.Sharded}
	wanted, mayEvict := false, false
	// Replicas take turns, so that the next one steps in if this one dies.
	w.await(w.ctx, func() bool {
		if !c.Sharded && w.writing > 0 {
			return false
		}
		if wanted = w.assignment.State != nil && c.Step > max(w.firstStep, w.savedStep); wanted {
			w.writing++
			if c.OnDevice {
				w.doubtful = append(w.doubtful, o.id)
			}
			// A snapshot of shards counts only when all ranks have it, so until then the last one must stay.
			mayEvict = !c.Sharded || w.stopping
			w.memory.Retain(w.fallback(), o.id)
		}
		return true
	})
	if !wanted {
		return nil, nil
	}
	w.offer = o
	if o.body, err = w.allocate(o.id, c.Body, mayEvict); err == nil {
		o.head, err = w.allocate(o.id, c.Head, mayEvict)
	}
	if err != nil {
		w.dropOffer()
		return nil, err
	}
	return []*os.File{o.head.File, o.body.File}, nil
}

// fallback returns the copy to keep while a new one is written. It needs g.mu.
func (g *Generation) fallback() run.CopyID {
	pieces := g.memory.Pieces()
	i := slices.IndexFunc(pieces, func(piece run.Piece) bool { return piece.Compare(g.whole) <= 0 })
	switch {
	case i >= 0:
		return pieces[i].CopyID
	case len(pieces) > 0 && pieces[0].Of == 1:
		return pieces[0].CopyID
	}
	return g.whole
}

func (w *worker) dropOffer() {
	if w.offer == nil {
		return
	}
	for _, buffer := range []*copies.Buffer{w.offer.head, w.offer.body} {
		if buffer != nil {
			w.memory.Release(buffer)
		}
	}
	w.offer = nil
	w.change(func() { w.writing-- })
}

// commitOffer lets the worker go on, while the digests are worked out.
func (w *worker) commitOffer() error {
	o := w.offer
	if o == nil {
		return errors.New("nothing was offered")
	}
	w.offer = nil
	go func() {
		head, headErr := w.memory.Commit(o.id, o.head)
		body, bodyErr := w.memory.Commit(o.id, o.body)
		w.change(func() {
			w.writing--
			err := errors.Join(headErr, bodyErr)
			if err == nil {
				err = w.addRank(o, copies.Rank{Head: head, Body: body})
			}
			if err != nil {
				w.Notify(fmt.Sprintf("The state of step %d was not kept: %v", o.id.Step, err))
			}
		})
	}()
	return nil
}

// addRank makes a piece once all its ranks are there. It needs w.mu.
func (w *worker) addRank(o *offer, files copies.Rank) error {
	piece, ranks := run.Piece{CopyID: o.id, Of: 1}, []copies.Rank{files}
	if o.sharded {
		if w.shardsStep != o.id.Step {
			w.shardsStep, w.shards = o.id.Step, map[int]copies.Rank{}
		}
		if w.shards[w.rank] = files; len(w.shards) < w.Workers {
			return nil
		}
		piece.Index, piece.Of, ranks = w.nodeRank, len(w.assignment.Seats), nil
		for _, rank := range slices.Sorted(maps.Keys(w.shards)) {
			ranks = append(ranks, w.shards[rank])
		}
	}
	manifest, err := w.memory.Put(o.id, copies.EncodeManifest(ranks))
	if err != nil {
		return err
	}
	if piece.Digest = manifest.Digest; w.memory.AddPiece(piece, copies.Manifest{Ranks: ranks}) {
		w.savedStep, w.steps = o.id.Step, max(w.steps, o.id.Step)
	}
	return nil
}
