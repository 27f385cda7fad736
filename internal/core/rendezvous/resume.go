package rendezvous

import (
	"maps"
	"slices"

	"nomad-driver-elastic/internal/core/run"
)

const (
	// failuresToGoBack at one step make the state a suspect.
	failuresToGoBack = 2
	// holdersNamed bounds the record. A member that fetches goes on to ask others.
	holdersNamed = 2
)

// heldCopy is what some members have of one copy: for each index, the members with such a piece.
type heldCopy struct {
	id     run.CopyID
	pieces [][]holding
}

type holding struct {
	piece  run.Piece
	holder *peer
}

// wholeCopies returns the copies of which some members have every piece, the newest first.
func wholeCopies(runID string, members []*peer) []heldCopy {
	byID := map[run.CopyID][][]holding{}
	for _, p := range members {
		if p.Peer == nil || p.State.Run != runID {
			continue
		}
		for _, piece := range p.State.Pieces {
			if piece.Index < 0 || piece.Index >= piece.Of || piece.Of > run.MaxMembers {
				continue
			}
			if byID[piece.CopyID] == nil {
				byID[piece.CopyID] = make([][]holding, piece.Of)
			}
			if pieces := byID[piece.CopyID]; len(pieces) == piece.Of {
				pieces[piece.Index] = append(pieces[piece.Index], holding{piece, p})
			}
		}
	}
	var whole []heldCopy
	for _, id := range slices.Backward(slices.SortedFunc(maps.Keys(byID), run.CopyID.Compare)) {
		if !slices.ContainsFunc(byID[id], func(holders []holding) bool { return len(holders) == 0 }) {
			whole = append(whole, heldCopy{id, byID[id]})
		}
	}
	return whole
}

// chooseState names the one copy that all members of the next generation resume from. It is nil
// unless all of them keep state.
func (c *coordinator) chooseState(members []*peer) *run.Resume {
	if slices.ContainsFunc(members, func(p *peer) bool { return p.Peer == nil }) {
		return nil
	}
	outsiders := slices.DeleteFunc(slices.Clone(c.peers), func(p *peer) bool { return !p.eligible() || slices.Contains(members, p) })
	copies := wholeCopies(c.stored.ID, slices.Concat(members, outsiders))

	resume := &run.Resume{Reached: c.next.Handover.Reached}
	witnessed := resume.Reached > 0
	resume.Failures = c.failuresAt(resume.Reached)
	if len(copies) > 0 {
		chosen := copies[0]
		if resume.Failures >= failuresToGoBack {
			resume.Suspect, resume.Failures = chosen.id.Step, 0
			if i := slices.IndexFunc(copies, func(older heldCopy) bool { return older.id.Step < resume.Suspect }); i >= 0 {
				chosen = copies[i]
			}
		}
		resume.Copy = chosen.record(members)
	} else if resume.Failures >= failuresToGoBack {
		resume.Suspect, resume.Failures = resume.Reached, 0
	}
	resume.LookInDir = resume.Copy == nil || !witnessed || resume.Copy.Step < resume.Reached || resume.Suspect > 0
	return resume
}

// failuresAt counts the latest failures that the state could have caused, and that came after so many steps.
func (c *coordinator) failuresAt(reached int64) (count int) {
	before := c.stored.Generation.State
	if before == nil {
		return 0
	}
	if before.Reached == reached {
		count = before.Failures
	}
	// No state gets a worker killed from outside.
	if f := c.next.LastFailure; f != nil && f.Generation == c.stored.Generation.Number && (f.Signal != "SIGKILL" || f.OutOfMem) {
		count++
	}
	return count
}

func (h heldCopy) record(members []*peer) *run.Copy {
	numbers := make(map[*peer]int, len(members))
	for nodeRank, p := range members {
		numbers[p] = nodeRank
	}
	record := &run.Copy{CopyID: h.id}
	for _, holdings := range h.pieces {
		// Replicas differ in small things, so one of them stands for all.
		piece := run.HeldPiece{Digest: holdings[0].piece.Digest}
		for _, each := range holdings {
			if each.piece.Digest != piece.Digest || len(piece.Holders) == holdersNamed {
				continue
			}
			if _, known := numbers[each.holder]; !known {
				numbers[each.holder] = len(numbers)
				record.Outsiders = append(record.Outsiders, *each.holder.Peer)
			}
			piece.Holders = append(piece.Holders, numbers[each.holder])
		}
		record.Pieces = append(record.Pieces, piece)
	}
	return record
}
