package rendezvous

import (
	"reflect"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// NewFixedState returns the memory of a member whose one generation is given by the jobspec. It needs
// no Consul: Step keeps the record in the state, and the member coordinates only itself. Of the
// observations only Workers and LeaveBy count, and there are no writes to carry out.
func NewFixedState(self run.Profile, generation run.Generation, nodeRank int, now time.Time) State {
	self.Policy.Tolerance = run.TolerateNothing
	generation.Seats = slices.Clone(generation.Seats)
	generation.Seats[nodeRank].Member = self.ID
	state := NewState(self, nil, now)
	state.private = &run.Snapshot{
		Run: &run.Run{
			ID: self.ID, Job: self.Job, Phase: run.Running, Generation: generation, Coordinator: self.Contact(), Began: now,
		},
		Index: 1, Held: true, Full: true,
		Members: []run.Entry{{Member: &run.Member{Profile: self}, Held: true}},
	}
	return state
}

func (s State) fixed() bool { return s.private != nil }

// writePrivately does what Consul would with this step's writes, and asks for the next step at once.
func (s *step) writePrivately() {
	if s.do.Write == nil && reflect.DeepEqual(s.private.Members[0].Report, s.do.Publish) {
		return
	}
	next := *s.private
	next.Members = []run.Entry{{Member: &run.Member{Profile: *s.self, Report: s.do.Publish}, Held: true}}
	if s.do.Write != nil {
		next.Run, next.Index = s.do.Write.Run, next.Index+1
	}
	s.private, s.do.Write, s.wake = &next, nil, s.now
}

// only leaves out all members but one, as a member of a fixed generation can see no others.
func (r roster) only(id string) roster {
	own := []*peer{r.seatedPeer(id)}
	return roster{peers: own, seated: own}
}
