// Package member runs one member: it feeds rendezvous.Step with what Consul, Nomad, the peers and
// the workers say, and carries out what Step decides.
package member

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"nomad-driver-elastic/internal/agent/peer"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

// withdrawTime bounds the clean-up in Consul. What is left expires by itself.
const withdrawTime = 3 * time.Second

// Workers is a member's processes. No method may block.
type Workers interface {
	Start(generation run.Generation, nodeRank int)
	Stop(run.Stop)
	State() run.Workers
	Changed() <-chan struct{}
}

// Config is what a member is made of.
type Config struct {
	// Self needs no Beacon.
	Self    run.Profile
	Slots   []run.Slot
	Store   *store.Job
	Workers Workers
	// WatchJob reports Nomad's view of the job until ctx ends, and nil while there is none.
	WatchJob func(ctx context.Context, report func(*run.Job))
	// Notify receives task events.
	Notify func(event string)
	// Log receives what the member decided and why. Nil discards that.
	Log *slog.Logger
}

// Member is one allocation's part in a run.
type Member struct {
	Config
	changed wake.Signal

	mu      sync.Mutex
	leaveBy time.Time
	job     *run.Job
	status  run.Status
	run     *run.Run
}

// New returns a member that does nothing until Run.
func New(config Config) *Member {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	return &Member{Config: config, changed: wake.New(), status: run.Status{Activity: run.Waiting, NodeRank: -1}}
}

// Leave asks the member to stop its workers and end, by a deadline.
func (m *Member) Leave(by time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leaveBy.IsZero() || by.Before(m.leaveBy) {
		m.leaveBy = by
	}
	m.changed.Raise()
}

// Status returns what the member is doing, and the run as it knows it, which may be nil.
func (m *Member) Status() (run.Status, *run.Run) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status, m.run
}

// Run takes part in the run until the member ends, and then withdraws it from Consul. If ctx ends
// first, the member just vanishes, as if it had been killed.
func (m *Member) Run(ctx context.Context) run.Exit {
	light, err := peer.Light(m.Self.Address, m.Self.ID, m.Self.Policy.Lease)
	if err != nil {
		return run.Exit{Code: 1, Message: "The agent cannot listen for its peers: " + err.Error()}
	}
	defer light.Close()
	m.Self.Beacon = light.Address()

	background, stop := context.WithCancel(ctx)
	presence := m.Store.NewPresence(m.Self, m.changed)
	present := make(chan struct{})
	go func() {
		defer close(present)
		presence.Run(background)
	}()
	exit := m.loop(background, presence, light)
	stop()
	if ctx.Err() != nil {
		return exit
	}

	ctx, cancel := context.WithTimeout(ctx, withdrawTime)
	defer cancel()
	select {
	case <-present:
	case <-time.After(withdrawTime / 2):
	}
	// The driver tries again after the agent has gone, so a failure here needs no report.
	_ = m.Store.Withdraw(ctx, m.Self.ID, exit.KeepRecord)
	return exit
}

func (m *Member) loop(ctx context.Context, presence *store.Presence, light *peer.Beacon) run.Exit {
	ear := peer.NewEar(m.Self.Policy.Lease, m.changed)
	defer ear.Listen(nil)
	reader := &reader{store: m.Store, session: presence.Session, changed: m.changed}
	writer := newWriter(m.Store, reader, m.Log)
	go reader.run(ctx)
	go writer.run(ctx)
	jobWatch := toggle{start: func(ctx context.Context) { m.WatchJob(ctx, m.jobReporter(ctx)) }}
	defer jobWatch.set(ctx, false)

	state := rendezvous.NewState(m.Self, m.Slots, time.Now())
	alarm := time.NewTimer(time.Hour)
	defer alarm.Stop()
	cutOff, session := false, ""
	decisions := decisionLog{log: m.Log}
	readLog, presenceLog := errorLog{log: m.Log, request: "read"}, errorLog{log: m.Log, request: "session"}
	for {
		seen := rendezvous.Observed{Workers: m.Workers.State(), Links: ear.Links()}
		snapshot, readWith, readErr := reader.latest()
		seen.Store = snapshot
		presenceErr := presence.Err()
		readLog.note(readErr)
		presenceLog.note(presenceErr)
		if err := cmp.Or(readErr, presenceErr, writer.err()); err != nil {
			if client.Refused(err) && (state.Run() == nil || presence.Session() == "") {
				exit := run.Exit{Code: 1, Message: "The member cannot join: " + err.Error()}
				decisions.exit(exit)
				return exit
			}
			seen.Outage = err.Error()
		}
		if current := presence.Session(); (cutOff && presenceErr == nil) || current != session {
			// The watch may be waiting on a connection that died meanwhile.
			session = current
			reader.refresh()
		}
		cutOff = presenceErr != nil
		m.mu.Lock()
		seen.Job, seen.LeaveBy = m.job, m.leaveBy
		m.mu.Unlock()

		var do rendezvous.Actions
		state, do = rendezvous.Step(state, seen, time.Now())
		decisions.step(&seen, &do, state.Run())

		if do.Stop != nil {
			m.Workers.Stop(*do.Stop)
		}
		if do.Start != nil {
			m.Workers.Start(*do.Start, do.Start.NodeRank(m.Self.ID))
		}
		writer.want(readWith, do.Write, do.Evict)
		presence.Set(do.Publish, do.Status)
		reader.setFull(do.Coordinate)
		ear.Listen(do.Listen)
		light.SetCutOff(do.CutOff)
		jobWatch.set(ctx, do.Coordinate)
		m.mu.Lock()
		m.status, m.run = do.Status, state.Run()
		if !do.Coordinate {
			m.job = nil
		}
		m.mu.Unlock()
		for _, event := range do.Events {
			m.Notify(event)
		}
		if do.Exit != nil {
			return *do.Exit
		}

		alarm.Stop()
		if !do.Wake.IsZero() {
			alarm.Reset(time.Until(do.Wake))
		}
		select {
		case <-m.changed:
		case <-m.Workers.Changed():
		case <-alarm.C:
		case <-ctx.Done():
			return run.Exit{Code: 1, Message: ctx.Err().Error()}
		}
	}
}

func (m *Member) jobReporter(ctx context.Context) func(*run.Job) {
	return func(job *run.Job) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if ctx.Err() == nil {
			m.job = job
			m.changed.Raise()
		}
	}
}

// toggle runs a function in the background while it is on.
type toggle struct {
	start  func(context.Context)
	cancel context.CancelFunc
}

func (t *toggle) set(ctx context.Context, on bool) {
	switch {
	case on && t.cancel == nil:
		ctx, t.cancel = context.WithCancel(ctx)
		go t.start(ctx)
	case !on && t.cancel != nil:
		t.cancel()
		t.cancel = nil
	}
}
