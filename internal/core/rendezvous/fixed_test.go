package rendezvous_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

// fixedMember is node rank 1 of a fixed generation of two members with two workers each.
type fixedMember struct {
	t     *testing.T
	state rendezvous.State
	now   time.Time
}

func startFixed(t *testing.T) *fixedMember {
	self := run.Profile{ID: "m", Node: "gpu-2", Role: "trainer", Workers: 2, Policy: run.Policy{
		Step: 1, Lease: 3 * time.Second, JoinTimeout: time.Minute, StopGrace: 30 * time.Second, FailureGrace: time.Second,
		MaxRestarts: 3, ToleranceSetting: "the list",
	}}
	generation := run.Generation{Number: 1, Seats: []run.Seat{{Member: "10.0.0.1", Workers: 2}, {Member: "10.0.0.2", Workers: 2}}}
	m := &fixedMember{t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	m.state = rendezvous.NewFixedState(self, generation, 1, m.now)
	var do rendezvous.Actions
	if m.state, do = rendezvous.Step(m.state, rendezvous.Observed{}, m.now); do.Start == nil || do.Status.FirstRank != 2 {
		t.Fatalf("the first step gives %+v", do)
	}
	return m
}

// see steps for as long as the member asks to step again at once.
func (m *fixedMember) see(seen rendezvous.Observed) (do rendezvous.Actions) {
	for range 20 {
		m.state, do = rendezvous.Step(m.state, seen, m.now)
		if do.Start != nil || do.Write != nil {
			m.t.Fatalf("a second start, or a write to Consul: %+v", do)
		}
		if do.Exit != nil || !do.Wake.Equal(m.now) {
			return do
		}
	}
	m.t.Fatal("the member never comes to rest")
	return do
}

func TestFixedGeneration(t *testing.T) {
	const end = "; the list allows no new generation"
	crash := &run.Failure{Rank: 3, ExitCode: 7, OutOfMem: true, Summary: "boom"}
	for name, c := range map[string]struct {
		running, stopped run.Workers
		leaveIn          time.Duration
		stop             *run.Stop
		exit             run.Exit
	}{
		"success": {
			stopped: run.Workers{Succeeded: true},
			exit:    run.Exit{Message: "The run succeeded: every worker of this member exited 0"},
		},
		"a slow start is no hang": {
			running: run.Workers{Quiet: true, Starting: true}, stopped: run.Workers{Succeeded: true},
			exit: run.Exit{Message: "The run succeeded: every worker of this member exited 0"},
		},
		"failure": {
			running: run.Workers{Failure: crash}, stopped: run.Workers{Failure: crash},
			stop: &run.Stop{Grace: time.Second, Failed: true},
			exit: run.Exit{Code: 7, OutOfMem: true, Message: "The run failed: rank 3 on gpu-2 was killed for exceeding " +
				"the task's memory limit in generation 1: boom; 1 peer stopped" + end},
		},
		"a free restart cannot be had either": {
			running: run.Workers{Failure: &run.Failure{StartOver: true}},
			stopped: run.Workers{Failure: &run.Failure{Rank: 2, StartOver: true, Summary: "go cold"}},
			stop:    &run.Stop{Grace: time.Second, Failed: true},
			exit:    run.Exit{Code: 1, Message: "The run failed: rank 2 on gpu-2 asked for a restart: go cold" + end},
		},
		"hang": {
			running: run.Workers{Quiet: true},
			stop:    &run.Stop{Grace: time.Second, Failed: true, Hung: true},
			exit:    run.Exit{Code: 1, Message: "The run failed: no progress for hang_timeout" + end},
		},
		"stopped by Nomad": {leaveIn: 5 * time.Second, stop: &run.Stop{Grace: 4500 * time.Millisecond, Limit: run.KillTimeoutLimit, Leaving: true}},
	} {
		t.Run(name, func(t *testing.T) {
			m := startFixed(t)
			m.now = m.now.Add(time.Hour)
			seen := rendezvous.Observed{Workers: c.running}
			seen.Workers.Running = true
			if c.leaveIn > 0 {
				seen.LeaveBy = m.now.Add(c.leaveIn)
			}
			if diff := cmp.Diff(c.stop, m.see(seen).Stop); diff != "" {
				t.Errorf("the order to stop: %s", diff)
			}
			seen.Workers = c.stopped
			if diff := cmp.Diff(&c.exit, m.see(seen).Exit); diff != "" {
				t.Errorf("the exit: %s", diff)
			}
		})
	}
}
