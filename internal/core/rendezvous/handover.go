package rendezvous

import (
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// coordinatorPatience is how long a leaver with state waits for someone to become the coordinator.
const coordinatorPatience = time.Second

// handOver has the members that stay take what only leavers hold, once all have stopped. It reports whether that is under way.
func (c *coordinator) handOver(stopped bool) (pending bool) {
	if c.stored.Generation.State == nil {
		return false
	}
	handover := run.Handover{Reached: c.stored.Handover.Reached, Unknown: c.stored.Handover.Unknown}
	var present, heirs, leavers []*peer
	for _, p := range c.peers {
		if p.Member == nil || p.Peer == nil || !p.sameJob {
			continue
		}
		if p.started && p.State.Run == c.stored.ID {
			handover.Reached = max(handover.Reached, p.State.Reached)
		}
		switch {
		case p.lost():
		case p.departing():
			present, leavers = append(present, p), append(leavers, p)
		case p.eligible():
			present, heirs = append(present, p), append(heirs, p)
		}
	}
	if copies := wholeCopies(c.stored.ID, present); stopped && len(copies) > 0 {
		handover.Bequests = c.bequeath(copies[0], heirs)
	}
	// A lost member whose task Nomad restarts in place is an heir to come.
	handover.NoHeir = len(heirs) == 0 && !c.keepsASeat()
	if handover.NoHeir || len(heirs) > 0 && stopped && len(handover.Bequests) == 0 {
		for _, p := range leavers {
			handover.Released = append(handover.Released, p.id)
		}
	}
	// Each write wakes every member, so the count alone waits for the last of them.
	if !stopped && handover.Released == nil {
		handover.Reached = c.stored.Handover.Reached
	}
	c.next.Handover = handover
	return len(handover.Bequests) > 0
}

// bequeath spreads the pieces that no heir has over the heirs. A bequest stands until it is refused.
func (c *coordinator) bequeath(wanted heldCopy, heirs []*peer) (bequests []run.Bequest) {
	for index, holdings := range wanted.pieces {
		if slices.ContainsFunc(holdings, func(h holding) bool { return !h.holder.departing() }) {
			continue
		}
		piece := holdings[0].piece
		willing := slices.DeleteFunc(slices.Clone(heirs), func(p *peer) bool { return slices.Contains(p.State.Refused, piece.Digest) })
		if len(willing) == 0 {
			// The rest would be of no use.
			return nil
		}
		heir := willing[index%len(willing)]
		for _, earlier := range c.stored.Handover.Bequests {
			if i := slices.IndexFunc(willing, func(p *peer) bool { return p.Peer.Key == earlier.To.Key }); earlier.Piece.Is(piece) && i >= 0 {
				heir = willing[i]
			}
		}
		bequests = append(bequests, run.Bequest{Piece: piece, From: *holdings[0].holder.Peer, To: *heir.Peer})
	}
	return bequests
}

// keepState says what to do with the member's training state, and puts off its exit until that is done.
func (s *step) keepState() {
	held, record := s.Workers.State, s.known
	if s.self.Peer == nil || record == nil {
		return
	}
	own := held.Run == record.ID
	if s.inRun() && !s.leaving() {
		for _, bequest := range record.Handover.Bequests {
			if bequest.To.Key == s.self.Peer.Key {
				s.do.Keep.Inherit = append(s.do.Keep.Inherit, bequest)
			}
		}
	}
	if s.Workers.Running || s.do.Start != nil {
		return
	}
	goesOn := own && record.Phase == run.Running && !s.workersCurrent()
	s.do.Keep.Persist = held.Unsaved && !goesOn && (s.do.Exit != nil || !own || record.Short)
	if s.do.Exit == nil || s.Workers.Broken != "" {
		return
	}
	needed := !goesOn && s.awaitsRelease()
	if !needed && !s.do.Keep.Persist {
		return
	}
	if !s.leaving() || !s.dueOrWake(s.LeaveBy.Add(-leaveMargin)) {
		s.do.Exit = nil
	} else if s.do.Keep.Persist || slices.ContainsFunc(record.Handover.Bequests, func(b run.Bequest) bool { return b.From.Key == s.self.Peer.Key }) {
		s.announce("kill_timeout ran out before the training state was handed on, so steps may be lost. " +
			"Raise kill_timeout, and the client's max_kill_timeout")
	}
}

// awaitsRelease reports whether a coordinator may yet find an heir for this member's state.
func (s *step) awaitsRelease() bool {
	if !s.leavesState() {
		return false
	}
	if s.storeError == "" && s.Store.Held && !s.coordinatorLost() {
		s.uncoordinatedSince = time.Time{}
		return true
	}
	if s.uncoordinatedSince.IsZero() {
		s.uncoordinatedSince = s.now
	}
	return !s.dueOrWake(s.uncoordinatedSince.Add(coordinatorPatience))
}

// leavesState reports whether the member is leaving a run that may still want its state.
func (s *step) leavesState() bool {
	record, held := s.known, s.Workers.State
	return s.leaving() && record != nil && !record.Phase.Over() && record.Generation.State != nil && !s.Workers.Succeeded &&
		held.Run == record.ID && len(held.Pieces) > 0 && !slices.Contains(record.Handover.Released, s.self.ID)
}
