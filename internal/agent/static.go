package agent

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"nomad-driver-elastic/internal/agent/member"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

// static is a member of a job that lists its addresses. It has one generation and needs no Consul.
type static struct {
	self       run.Profile
	generation run.Generation
	nodeRank   int
	workers    member.Workers
	notify     func(string)
	// claim keeps a second member on this machine from taking the same entry of the list. A hook has none.
	claim net.Listener

	leaving wake.Signal
	mu      sync.Mutex
	leaveBy time.Time
	status  run.Status
}

func newStatic(self run.Profile, task framework.Task, workers member.Workers, notify func(string)) (participant, error) {
	generation, nodeRank, err := framework.Static(task)
	if err != nil {
		return nil, err
	}
	seat := generation.Seats[nodeRank]
	endpoint := net.JoinHostPort(seat.Address, strconv.Itoa(seat.Ports[0]))
	claim, err := net.Listen("unix", "@nomad-driver-elastic/static/"+endpoint)
	if err != nil {
		return nil, fmt.Errorf("%s: another member already runs as %s; each needs an address of its own: %w",
			framework.StaticField, endpoint, err)
	}
	return &static{
		self: self, generation: generation, nodeRank: nodeRank, workers: workers, notify: notify, claim: claim,
		leaving: wake.New(), status: run.Status{Activity: run.Waiting, NodeRank: -1},
	}, nil
}

// newHook runs a task that has a lifecycle block, as a world of its own.
func newHook(self run.Profile, workers member.Workers) participant {
	seat := run.Seat{Alloc: self.Alloc, Node: self.Node, Role: self.Role, Address: self.Address, Workers: self.Workers}
	return &static{
		self: self, generation: run.Generation{Number: 1, Seats: []run.Seat{seat}}, workers: workers, notify: func(string) {},
		leaving: wake.New(), status: run.Status{Activity: run.Waiting, NodeRank: -1},
	}
}

func (s *static) Leave(by time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leaveBy.IsZero() || by.Before(s.leaveBy) {
		s.leaveBy = by
	}
	s.leaving.Raise()
}

func (s *static) Status() (run.Status, *run.Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status, nil
}

// Run carries out what rendezvous.Step decides, which here concerns only the member's own workers.
func (s *static) Run(context.Context) run.Exit {
	if s.claim != nil {
		defer func() { _ = s.claim.Close() }()
	}
	state := rendezvous.NewFixedState(s.self, s.generation, s.nodeRank, time.Now())
	for {
		var do rendezvous.Actions
		workers := s.workers.State()
		s.mu.Lock()
		state, do = rendezvous.Step(state, rendezvous.Observed{Workers: workers, LeaveBy: s.leaveBy}, time.Now())
		s.status = do.Status
		s.mu.Unlock()

		if do.Stop != nil {
			s.workers.Stop(*do.Stop)
		}
		if do.Start != nil {
			s.workers.Start(s.generation, s.nodeRank)
		}
		for _, event := range do.Events {
			s.notify(event)
		}
		if do.Exit != nil {
			return *do.Exit
		}
		var alarm <-chan time.Time
		if !do.Wake.IsZero() {
			alarm = time.After(time.Until(do.Wake))
		}
		select {
		case <-s.workers.Changed():
		case <-s.leaving:
		case <-alarm:
		}
	}
}
