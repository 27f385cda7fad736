package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"nomad-driver-elastic/internal/agent/member"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

const (
	workersPerMember = 8
	patience         = 5 * time.Minute
)

var jobID = store.JobID{Namespace: "default", Job: "scale"}

// job is the members of one run, and one spare.
type job struct {
	ctx     context.Context
	address string
	size    int
	meter   meter
	running sync.WaitGroup
	members []*node

	mu sync.Mutex
	// starts counts the members that have started each generation.
	starts map[uint64]int
	// formed receives the time at which the last member of a generation started it.
	formed chan time.Time
	exits  chan run.Exit
}

type node struct {
	*member.Member
	workers *idleWorkers
	kill    context.CancelFunc
}

func (j *job) add() error {
	client, transport, err := j.meter.client(j.address, len(j.members))
	if err != nil {
		return err
	}
	index, ref := len(j.members), run.JobRef{CreateIndex: 1}
	slots := []run.Slot{{Group: "workers", Task: "train", Role: "trainer", Count: j.size + 1}}
	alloc := uuid.NewString()
	workers := &idleWorkers{started: j.noteStart, changed: wake.New()}
	ctx, kill := context.WithCancel(j.ctx)
	n := &node{workers: workers, kill: kill, Member: member.New(member.Config{
		Self: run.Profile{
			ID: alloc[:8] + "-" + strings.ToLower(rand.Text()[:8]), Alloc: alloc, AllocIndex: index, Group: "workers",
			Task: "train",
			Node: fmt.Sprintf("gpu-node-%04d", index), Role: "trainer", Address: "127.0.0.1", Workers: workersPerMember,
			Job: ref, Features: run.SupportedFeatures(),
			Policy: run.Policy{
				NP: run.NP{Min: j.size, Max: j.size}, Step: 1, MaxRestarts: *rounds, JoinTimeout: patience,
				Settle: 2 * time.Second, Lease: *lease, StopGrace: 30 * time.Second, FailureGrace: time.Second,
			},
		},
		Slots: slots, Workers: workers, OpenPeers: member.TCPPeers, Notify: func(string) {},
		Store:    member.ConsulStore(store.Open(client, store.DefaultPrefix, jobID)),
		WatchJob: func(_ context.Context, report func(*run.Job)) { report(&run.Job{Ref: ref, Slots: slots}) },
	})}
	j.members = append(j.members, n)
	j.running.Go(func() {
		defer transport.CloseIdleConnections()
		if exit := n.Run(ctx); ctx.Err() == nil {
			select {
			case j.exits <- exit:
			default:
			}
		}
	})
	return nil
}

func (j *job) noteStart(generation uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.starts[generation]++
	if j.starts[generation] == j.size {
		select {
		case j.formed <- time.Now():
		default:
		}
	}
}

func (j *job) generations() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.starts)
}

func (j *job) awaitGeneration() (time.Time, error) {
	select {
	case at := <-j.formed:
		return at, nil
	case exit := <-j.exits:
		return time.Time{}, fmt.Errorf("a member exited %d: %s", exit.Code, exit.Message)
	case <-j.ctx.Done():
		return time.Time{}, j.ctx.Err()
	case <-time.After(patience):
		status, _ := j.members[len(j.members)-1].Status()
		return time.Time{}, fmt.Errorf("no generation formed in %s: %s", patience, status.Sentence)
	}
}

// victim returns a member that has a seat and does not coordinate.
func (j *job) victim() *node {
	for _, n := range j.members {
		status, run := n.Status()
		if status.NodeRank == j.size/2 || status.NodeRank == j.size/2-1 {
			if run.Coordinator.Member != n.Self.ID && n.workers.State().Running {
				return n
			}
		}
	}
	return nil
}

// idleWorkers start and stop in no time.
type idleWorkers struct {
	started func(generation uint64)
	changed wake.Signal

	mu    sync.Mutex
	state run.Workers
}

func (w *idleWorkers) Start(generation run.Generation, _ int) {
	w.mu.Lock()
	w.state = run.Workers{Running: true, Ports: run.Ports{Lead: 20000 + int(generation.Number)}}
	w.mu.Unlock()
	w.started(generation.Number)
}

func (w *idleWorkers) Stop(run.Stop) { w.end(nil) }

func (w *idleWorkers) end(failure *run.Failure) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state.Running {
		w.state.Running, w.state.Failure = false, failure
		w.changed.Raise()
	}
}

func (w *idleWorkers) State() run.Workers {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state
}

func (w *idleWorkers) Changed() <-chan struct{} { return w.changed }
