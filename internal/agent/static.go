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
	"nomad-driver-elastic/internal/core/run"
)

// static is a member of a job that lists its addresses. It has one generation and needs no Consul.
type static struct {
	generation run.Generation
	nodeRank   int
	policy     run.Policy
	workers    member.Workers
	notify     func(string)
	// claim keeps a second member on this machine from taking the same entry of the list.
	claim net.Listener

	leaving wake.Signal
	mu      sync.Mutex
	leaveBy time.Time
}

func newStatic(task framework.Task, workers member.Workers, notify func(string)) (participant, error) {
	generation, nodeRank, err := framework.Static(task)
	if err != nil {
		return nil, err
	}
	seat := generation.Seats[nodeRank]
	endpoint := net.JoinHostPort(seat.Address, strconv.Itoa(seat.Ports[0]))
	claim, err := net.Listen("unix", "@nomad-driver-elastic/static/"+endpoint)
	if err != nil {
		return nil, fmt.Errorf("paddle.ips: another member already runs as %s; each needs an address of its own: %w", endpoint, err)
	}
	return &static{
		generation: generation, nodeRank: nodeRank, policy: task.Config.Policy,
		workers: workers, notify: notify, claim: claim, leaving: wake.New(),
	}, nil
}

func (s *static) Leave(by time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaveBy = by
	s.leaving.Raise()
}

func (s *static) Status() (run.Status, *run.Run) {
	return run.Status{
		Activity: run.Training, Generation: s.generation.Number, NodeRank: s.nodeRank,
		FirstRank: s.generation.FirstRank(s.nodeRank),
		Sentence:  fmt.Sprintf("node rank %d of %d", s.nodeRank, len(s.generation.Seats)),
	}, nil
}

func (s *static) Run(context.Context) run.Exit {
	defer func() { _ = s.claim.Close() }()
	status, _ := s.Status()
	s.notify(fmt.Sprintf("Generation %d: %s: fixed by paddle.ips", status.Generation, status.Sentence))
	s.workers.Start(s.generation, s.nodeRank)
	for {
		state := s.workers.State()
		s.mu.Lock()
		leaveBy := s.leaveBy
		s.mu.Unlock()
		hung := (state.Quiet && !state.Starting) || (state.Stalled && !state.Saving)
		switch {
		case state.Broken != "":
			return run.Exit{Code: 1, Message: state.Broken}
		case !state.Running:
			return s.exit(state, !leaveBy.IsZero())
		case !leaveBy.IsZero():
			s.workers.Stop(run.Stop{Grace: max(min(s.policy.StopGrace, time.Until(leaveBy)-time.Second/2), 0)})
		case state.Failure != nil || hung:
			s.workers.Stop(run.Stop{Grace: s.policy.FailureGrace, Failed: true, Hung: state.Failure == nil})
		}
		select {
		case <-s.workers.Changed():
		case <-s.leaving:
		}
	}
}

func (s *static) exit(state run.Workers, left bool) run.Exit {
	switch {
	case left:
		return run.Exit{}
	case state.Succeeded:
		return run.Exit{Message: "Every worker of this member exited 0"}
	case state.Failure == nil:
		return run.Exit{Code: 1, Message: "The member failed: no progress for hang_timeout"}
	}
	cause := *state.Failure
	cause.Generation, cause.Node = s.generation.Number, s.generation.Seats[s.nodeRank].Address
	return run.Exit{Code: max(cause.ExitCode, 1), Message: "The member failed: " + cause.String(), OutOfMem: cause.OutOfMem}
}
