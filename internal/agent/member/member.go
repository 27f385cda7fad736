// Package member runs one member: it connects package loop to Consul, Nomad, the peers, the workers
// and the clock.
package member

import (
	"context"
	"sync"
	"time"

	"nomad-driver-elastic/internal/agent/member/loop"
	"nomad-driver-elastic/internal/base/retry"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/core/run"
)

// withdrawTime bounds the clean-up in Consul. What is left expires by itself.
const withdrawTime = 3 * time.Second

// Member is one allocation's part in a run.
type Member struct {
	Config
	// changed is raised by the presence and the peers, and posted when events has grown.
	changed, posted wake.Signal

	mu     sync.Mutex
	events []func(*loop.Loop)
	status run.Status
	run    *run.Run
}

// New returns a member that does nothing until Run.
func New(config Config) *Member {
	return &Member{
		Config: config, changed: wake.New(), posted: wake.New(),
		status: run.Status{Activity: run.Waiting, NodeRank: -1},
	}
}

// Leave asks the member to stop its workers and end, by a deadline. The earliest deadline stands.
func (m *Member) Leave(by time.Time) { m.post(func(l *loop.Loop) { l.Leave(by) }) }

// Status returns what the member is doing, and the run as it knows it, which may be nil.
func (m *Member) Status() (run.Status, *run.Run) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status, m.run
}

func (m *Member) setStatus(status run.Status, record *run.Run) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status, m.run = status, record
}

// post hands an event to the loop's goroutine. It never blocks.
func (m *Member) post(event func(*loop.Loop)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.events = append(m.events, event)
	m.posted.Raise()
}

func (m *Member) takeEvents() []func(*loop.Loop) {
	m.mu.Lock()
	defer m.mu.Unlock()
	events := m.events
	m.events = nil
	m.posted.Clear()
	return events
}

// Run takes part in the run until the member ends, and then withdraws it from Consul. If ctx ends
// first, the member just vanishes, as if it had been killed.
func (m *Member) Run(ctx context.Context) run.Exit {
	self := m.Self
	peers, err := m.OpenPeers(self, m.changed)
	if err != nil {
		return run.Exit{Code: 1, Message: "The agent cannot listen for its peers: " + err.Error()}
	}
	defer peers.Close()
	self.Beacon = peers.Address()

	background, stop := context.WithCancel(ctx)
	presence := m.Store.NewPresence(self, m.changed)
	presenceEnded := make(chan struct{})
	go func() {
		defer close(presenceEnded)
		presence.Run(background)
	}()
	io := &liveIO{ctx: background, member: m, presence: presence, peers: peers}
	io.loop = loop.New(loop.Config{
		Self: self, Slots: m.Slots, IO: io, Log: m.Log, Refused: client.Refused,
		NewBackoff: func(first, longest time.Duration) loop.Backoff { return retry.New(first, longest) },
	})
	exit := m.drive(background, io.loop)
	stop()
	if ctx.Err() != nil {
		return exit
	}

	ctx, cancel := context.WithTimeout(ctx, withdrawTime)
	defer cancel()
	select {
	case <-presenceEnded:
	case <-time.After(withdrawTime / 2):
	}
	// The driver tries again after the agent has gone, so a failure here needs no report.
	_ = m.Store.Withdraw(ctx, self.ID, exit.KeepRecord)
	return exit
}

// drive passes on all the events that have come before each Advance, so that a burst costs one step.
func (m *Member) drive(ctx context.Context, l *loop.Loop) run.Exit {
	alarm := time.NewTimer(time.Hour)
	defer alarm.Stop()
	for {
		for _, event := range m.takeEvents() {
			event(l)
		}
		wakeAt, exit := l.Advance()
		if exit != nil {
			return *exit
		}
		alarm.Stop()
		if !wakeAt.IsZero() {
			alarm.Reset(time.Until(wakeAt))
		}
		select {
		case <-m.changed:
			l.Changed()
		case <-m.Workers.Changed():
			l.Changed()
		case <-m.posted:
		case <-alarm.C:
		case <-ctx.Done():
			return run.Exit{Code: 1, Message: ctx.Err().Error()}
		}
	}
}
