package member

import (
	"context"
	"log/slog"

	"nomad-driver-elastic/internal/agent/peer"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

// Config is what a member is made of.
type Config struct {
	// Self needs no Beacon.
	Self    run.Profile
	Slots   []run.Slot
	Store   Store
	Workers Workers
	// OpenPeers is given a signal to raise when a link changes.
	OpenPeers func(self run.Profile, changed wake.Signal) (Peers, error)
	// WatchJob reports Nomad's view of the job until ctx ends, and nil while there is none.
	WatchJob func(ctx context.Context, report func(*run.Job))
	// SawRun, if set, is given the run as the member knows it, after each step. It must not block.
	SawRun func(*run.Run)
	// KeepState is set for a member that keeps training state. It must not block.
	KeepState func(run.Keep)
	// Notify receives task events.
	Notify func(event string)
	// Log receives what the member decided and why. Nil discards that.
	Log *slog.Logger
}

// Workers is a member's processes. No method may block.
type Workers interface {
	Start(generation run.Generation, nodeRank int)
	Stop(run.Stop)
	State() run.Workers
	Changed() <-chan struct{}
}

// Store is a job's keys. store.Job describes the methods.
type Store interface {
	ReadRun(ctx context.Context, after uint64) (*run.Snapshot, uint64, error)
	ReadAll(ctx context.Context, after uint64) (*run.Snapshot, uint64, error)
	Commit(ctx context.Context, session string, write run.Write) (bool, error)
	Evict(ctx context.Context, entry run.Entry) error
	NewPresence(self run.Profile, changed wake.Signal) Presence
	Withdraw(ctx context.Context, member string, keepRecord bool) error
}

// Presence is a member's own session, key and service. store.Presence describes the methods.
type Presence interface {
	Run(context.Context)
	Set(run.Report, run.Status)
	Session() string
	Err() error
}

// Peers is a member's beacon, and its links to the beacons of others. No method may block.
type Peers interface {
	Address() string
	SetCutOff(bool)
	Watch([]run.Contact)
	Links() map[string]rendezvous.Link
	Close()
}

// ConsulStore returns the Store of a job in Consul.
func ConsulStore(job *store.Job) Store { return consulStore{job} }

type consulStore struct{ *store.Job }

func (s consulStore) NewPresence(self run.Profile, changed wake.Signal) Presence {
	return s.Job.NewPresence(self, changed)
}

// TCPPeers is the Config.OpenPeers for a real network.
func TCPPeers(self run.Profile, changed wake.Signal) (Peers, error) {
	beacon, err := peer.Listen(self.Address, self.ID, self.Policy.Lease)
	if err != nil {
		return nil, err
	}
	return tcpPeers{beacon, peer.NewMonitor(self.Policy.Lease, changed)}, nil
}

type tcpPeers struct {
	*peer.Beacon
	*peer.Monitor
}

func (p tcpPeers) Close() {
	p.Watch(nil)
	p.Beacon.Close()
}
