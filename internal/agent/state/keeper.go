// Package state keeps a member's training state from one generation to the next.
//
// The Keeper holds what outlives a generation: the copies in memory, the channel to other agents and
// the durable directory. A Generation gets its workers the state that the coordinator named, takes
// snapshots while they train, and collects their newest step when they are stopped.
package state

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"nomad-driver-elastic/internal/agent/peer"
	"nomad-driver-elastic/internal/agent/state/copies"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/python"
)

// Host is the task's confinement. sandbox.Sandbox describes the methods.
type Host interface {
	AsUser(func() error) error
	InNetwork(func() error) error
	MemoryLeft() (left, limit int64, err error)
	Charge(file *os.File, size int64) error
}

// Config is what a Keeper needs.
type Config struct {
	Settings       jobspec.State
	Namespace, Job string
	Address        string
	Workers        int
	StopGrace      time.Duration
	ScratchDir     string
	InImage        bool
	Host           Host
	// Notify is given task events, and must not block. Changed is raised when Holdings may have changed.
	Notify  func(event string)
	Changed wake.Signal
}

// Keeper is one member's training state. It is safe for concurrent use.
type Keeper struct {
	Config
	ctx     context.Context
	cancel  context.CancelFunc
	channel *peer.Channel
	memory  *copies.Memory
	disk    *copies.Disk // nil without state.dir
	socket  *net.UnixListener
	secret  string
	fetches singleflight.Group

	// mu also guards the Generation, its workers and the ballots.
	mu sync.Mutex
	// news is closed, and replaced, at each change.
	news       chan struct{}
	record     *run.Run
	generation *Generation
	ballots    []*ballot
	// runID is the run that the copies belong to.
	runID string
	// whole is the newest copy that is known to have all its pieces somewhere.
	whole      run.CopyID
	reached    int64
	origin     *run.Origin
	inheriting map[string]bool
	refused    []string
	durable    durable
	said       map[string]bool
}

// Open begins to listen for peers and workers.
func Open(c Config) (_ *Keeper, err error) {
	k := &Keeper{
		Config: c, secret: rand.Text(), news: make(chan struct{}), inheriting: map[string]bool{}, said: map[string]bool{},
		durable: durable{at: time.Now(), tried: map[run.Piece]bool{}},
	}
	k.memory = copies.NewMemory(k.charge, 2*c.Workers)
	if c.Settings.Dir != "" {
		k.disk = &copies.Disk{Path: filepath.Join(c.Settings.Dir, c.Namespace+"."+url.PathEscape(c.Job)), AsUser: c.Host.AsUser}
	}
	err = c.Host.InNetwork(func() (err error) {
		k.socket, err = net.ListenUnix("unixpacket", &net.UnixAddr{Name: "@nomad-driver-elastic/state/" + rand.Text()})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listen for the workers' state: %w", err)
	}
	if k.channel, err = peer.OpenChannel(c.Address); err != nil {
		_ = k.socket.Close()
		return nil, fmt.Errorf("listen for the peers' state: %w", err)
	}
	k.ctx, k.cancel = context.WithCancel(context.Background())
	k.channel.Serve(k.routes(), func(ctx context.Context, key string) bool {
		return k.await(ctx, func() bool { return k.record != nil && k.record.Admits(key) })
	})
	go k.acceptWorkers()
	return k, nil
}

// Peer returns what the member publishes.
func (k *Keeper) Peer() *run.Peer { return new(k.channel.Self()) }

// Prepare is for when the task's view of the files is final.
func (k *Keeper) Prepare() error {
	if k.disk != nil {
		if err := k.disk.Check(k.InImage); err != nil {
			return fmt.Errorf("state.dir = %q: %w", k.Settings.Dir, err)
		}
	}
	return k.Install()
}

// Install puts the Python package in place, where a script or a cleaner may have removed it.
func (k *Keeper) Install() error {
	if err := k.Host.AsUser(func() error { return python.InstallState(k.packageDir()) }); err != nil {
		return fmt.Errorf("install nomad_elastic: %w", err)
	}
	return nil
}

// The name makes preload take it for a library.
func (k *Keeper) packageDir() string { return filepath.Join(k.ScratchDir, "site-packages") }

// AddEnv adds what a worker needs to reach the keeper. It is the same in every generation.
func (k *Keeper) AddEnv(env map[string]string) {
	env[socketVariable] = k.socket.Addr().String()[1:] + " " + k.secret
	if rest := env["PYTHONPATH"]; rest != "" {
		env["PYTHONPATH"] = k.packageDir() + ":" + rest
	} else {
		env["PYTHONPATH"] = k.packageDir()
	}
}

// SawRun takes the run as the member knows it.
func (k *Keeper) SawRun(record *run.Run) { k.change(func() { k.record = record }) }

// Holdings returns what the member has now.
func (k *Keeper) Holdings() run.Holdings {
	k.mu.Lock()
	defer k.mu.Unlock()
	return run.Holdings{
		Run: k.runID, Pieces: k.memory.Pieces(), Reached: k.reached, Unsaved: len(k.unsaved()) > 0,
		Refused: k.refused, Origin: k.origin,
	}
}

// Keep starts what is asked for and not yet under way.
func (k *Keeper) Keep(keep run.Keep) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if keep.Persist {
		k.persist(k.unsaved())
	}
	for _, bequest := range keep.Inherit {
		k.enterRun()
		digest := bequest.Piece.Digest
		if k.inheriting[digest] || slices.Contains(k.refused, digest) || slices.ContainsFunc(k.memory.Pieces(), bequest.Piece.Is) {
			continue
		}
		k.inheriting[digest] = true
		k.memory.Retain(k.whole, bequest.Piece.CopyID)
		go k.inherit(bequest)
	}
}

func (k *Keeper) inherit(bequest run.Bequest) {
	_, err := k.fetchPiece(k.ctx, bequest.Piece, []source{{Peer: bequest.From}}, true)
	k.change(func() {
		delete(k.inheriting, bequest.Piece.Digest)
		if err != nil {
			k.refused = append(slices.Clip(k.refused), bequest.Piece.Digest)
			k.Notify(fmt.Sprintf("The state of step %d could not be taken over from a member that is leaving: %v", bequest.Piece.Step, err))
		}
	})
	k.Changed.Raise()
}

// enterRun drops the state of another run. It needs k.mu.
func (k *Keeper) enterRun() {
	if k.record == nil || k.record.ID == k.runID {
		return
	}
	k.memory.Retain()
	k.runID, k.whole, k.reached, k.ballots = k.record.ID, run.CopyID{}, 0, nil
}

// Close gives up whatever is under way.
func (k *Keeper) Close() {
	k.mu.Lock()
	pieces, record := k.memory.Pieces(), k.record
	k.mu.Unlock()
	if k.disk == nil && len(pieces) > 0 && (record.Handover.NoHeir || record.Phase == run.Failed) {
		k.Notify(fmt.Sprintf("The training state of step %d ends with this task. Set state.dir to keep it for a later run", pieces[0].Step))
	}
	k.cancel()
	k.channel.Close()
	_ = k.socket.Close()
}

// change runs under the lock, and wakes those who wait.
func (k *Keeper) change(apply func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	apply()
	close(k.news)
	k.news = make(chan struct{})
}

// await reports false if ctx ends before the condition holds, which is checked under the lock.
func (k *Keeper) await(ctx context.Context, condition func() bool) bool {
	for {
		k.mu.Lock()
		holds, news := condition(), k.news
		k.mu.Unlock()
		if holds {
			return true
		}
		select {
		case <-news:
		case <-ctx.Done():
			return false
		}
	}
}

// sayOnce keeps a trouble that recurs from filling the task's ten events.
func (k *Keeper) sayOnce(topic, event string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.said[topic] {
		k.said[topic] = true
		k.Notify(event)
	}
}
