package member

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/testkit/sim"
)

// fakeConsul serves the simulator's store, which a contract test holds to real Consul, to goroutines.
type fakeConsul struct {
	mu   sync.Mutex
	keys sim.Store
	// indexes numbers the snapshots that were read.
	indexes map[*run.Snapshot]uint64
	// changed is closed and replaced by each edit.
	changed chan struct{}

	// Each error fails its kind of request.
	readErr, writeErr, presenceErr error
	// Raising a member's count in deadReads leaves its read in progress without an answer.
	deadReads map[string]int
	// beforeCommit runs once, just before the next commit is tried.
	beforeCommit func()

	requests []request
}

type request struct {
	member, kind string
	at           time.Time
}

func (c *fakeConsul) edit(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.announce()
}

func (c *fakeConsul) announce() {
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *fakeConsul) snapshot() *run.Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.keys.Read(true)
}

// times returns when a member made requests of a kind, since forgetRequests.
func (c *fakeConsul) times(member, kind string) (times []time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.requests {
		if r.member == member && r.kind == kind {
			times = append(times, r.at)
		}
	}
	return times
}

func (c *fakeConsul) forgetRequests() { c.edit(func() { c.requests = nil }) }

// fakeStore is one member's Store.
type fakeStore struct {
	*fakeConsul
	member string
}

func (s fakeStore) count(kind string) {
	s.requests = append(s.requests, request{s.member, kind, time.Now()})
}

func (s fakeStore) ReadRun(ctx context.Context, after uint64) (*run.Snapshot, uint64, error) {
	return s.read(ctx, "read run", after)
}

func (s fakeStore) ReadAll(ctx context.Context, after uint64) (*run.Snapshot, uint64, error) {
	return s.read(ctx, "read all", after)
}

func (s fakeStore) read(ctx context.Context, kind string, after uint64) (*run.Snapshot, uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count(kind)
	for dead := s.deadReads[s.member]; ctx.Err() == nil; {
		snapshot, changed := s.keys.Read(kind == "read all"), s.changed
		if s.indexes[snapshot] == 0 {
			s.indexes[snapshot] = uint64(len(s.indexes) + 1)
		}
		switch {
		case dead != s.deadReads[s.member]:
		case s.readErr != nil:
			return nil, 0, s.readErr
		case s.indexes[snapshot] != after:
			return snapshot, s.indexes[snapshot], nil
		}
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	return nil, 0, ctx.Err()
}

func (s fakeStore) Commit(_ context.Context, session string, write run.Write) (accepted bool, err error) {
	s.edit(func() {
		s.count("commit")
		if s.beforeCommit != nil {
			s.beforeCommit()
			s.beforeCommit = nil
		}
		number, _ := strconv.Atoi(session)
		err = s.writeErr
		accepted = err == nil && s.keys.Commit(s.member, sim.Session(number), write)
		if err == nil && !accepted {
			s.count("lost commit")
		}
	})
	return accepted, err
}

func (s fakeStore) Evict(_ context.Context, entry run.Entry) (err error) {
	s.edit(func() {
		s.count("evict")
		err = s.writeErr
		if err == nil {
			s.keys.Evict(entry)
		}
	})
	return err
}

func (s fakeStore) Withdraw(_ context.Context, member string, keepRecord bool) error {
	s.edit(func() { s.keys.Withdraw(member, keepRecord) })
	return nil
}

func (s fakeStore) NewPresence(self run.Profile, changed wake.Signal) Presence {
	return &fakePresence{consul: s.fakeConsul, record: run.Member{Profile: self}, changed: changed}
}

// fakePresence puts the member's session and key back as soon as it can. Its consul's lock guards it.
type fakePresence struct {
	consul  *fakeConsul
	changed wake.Signal
	record  run.Member
	session string
	err     error
}

func (p *fakePresence) Run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-p.publish():
		case <-ctx.Done():
		}
	}
}

// publish returns a channel that is closed when there may be more to do.
func (p *fakePresence) publish() <-chan struct{} {
	c := p.consul
	c.mu.Lock()
	defer c.mu.Unlock()
	session, before := p.session, c.keys.Read(true)
	if c.presenceErr == nil {
		session = strconv.Itoa(int(c.keys.Publish(p.record)))
	}
	if session != p.session || c.presenceErr != p.err {
		p.session, p.err = session, c.presenceErr
		p.changed.Raise()
	}
	if c.keys.Read(true) != before {
		c.announce()
	}
	return c.changed
}

func (p *fakePresence) Set(report run.Report, _ run.Status) {
	p.consul.edit(func() { p.record.Report = report })
}

func (p *fakePresence) Session() string {
	p.consul.mu.Lock()
	defer p.consul.mu.Unlock()
	return p.session
}

func (p *fakePresence) Err() error {
	p.consul.mu.Lock()
	defer p.consul.mu.Unlock()
	return p.err
}

// fakeNetwork links members, each of whose beacons is heard until it is closed.
type fakeNetwork struct {
	mu      sync.Mutex
	members map[string]*fakePeers
}

type fakePeers struct {
	network        *fakeNetwork
	changed        wake.Signal
	watched        []run.Contact
	cutOff, closed bool
}

func (n *fakeNetwork) open(self run.Profile, changed wake.Signal) (Peers, error) {
	peers := &fakePeers{network: n, changed: changed}
	n.edit(func() { n.members[self.ID] = peers })
	return peers, nil
}

func (n *fakeNetwork) edit(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	for _, peers := range n.members {
		peers.changed.Raise()
	}
}

func (n *fakeNetwork) state(member string) fakePeers {
	n.mu.Lock()
	defer n.mu.Unlock()
	return *n.members[member]
}

func (p *fakePeers) Address() string       { return "beacon:1" }
func (p *fakePeers) SetCutOff(cutOff bool) { p.network.edit(func() { p.cutOff = cutOff }) }
func (p *fakePeers) Close()                { p.network.edit(func() { p.closed = true }) }

func (p *fakePeers) Watch(contacts []run.Contact) {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	if !slices.Equal(contacts, p.watched) {
		p.watched = contacts
		p.changed.Raise()
	}
}

func (p *fakePeers) Links() map[string]rendezvous.Link {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	links := map[string]rendezvous.Link{}
	for _, contact := range p.watched {
		other := p.network.members[contact.Member]
		links[contact.Member] = rendezvous.Link{Heard: true, Closed: other.closed, CutOff: other.cutOff}
	}
	return links
}

// fakeWorkers ignore the stop signal, so they end when the grace does.
type fakeWorkers struct {
	changed wake.Signal

	mu    sync.Mutex
	state run.Workers
	// starts holds the number of each generation that was started.
	starts []uint64
}

func (w *fakeWorkers) Start(generation run.Generation, _ int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state, w.starts = run.Workers{Running: true}, append(w.starts, generation.Number)
}

func (w *fakeWorkers) Stop(stop run.Stop) {
	w.mu.Lock()
	defer w.mu.Unlock()
	starts := len(w.starts)
	time.AfterFunc(stop.Grace, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if len(w.starts) == starts {
			w.state.Running = false
			w.changed.Raise()
		}
	})
}

func (w *fakeWorkers) end(state run.Workers) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state = state
	w.changed.Raise()
}

func (w *fakeWorkers) fail() {
	w.end(run.Workers{Failure: &run.Failure{ExitCode: 1, Summary: "ValueError", At: time.Now()}})
}

func (w *fakeWorkers) started() []uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.starts)
}

func (w *fakeWorkers) State() run.Workers {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state
}

func (w *fakeWorkers) Changed() <-chan struct{} { return w.changed }

// transcript gathers lines from any goroutine.
type transcript struct {
	mu    sync.Mutex
	lines []string
}

func (t *transcript) add(line string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = append(t.lines, line)
}

func (t *transcript) Write(line []byte) (int, error) {
	t.add(strings.TrimSpace(string(line)))
	return len(line), nil
}

// with returns the lines that hold every one of the texts.
func (t *transcript) with(texts ...string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.lines), func(line string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) })
	})
}
