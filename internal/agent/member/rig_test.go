package member

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/testkit/sim"
)

const lease = 3 * time.Second

// rig runs real members over fakes, on synctest's clock. A test fails if a member leaves a goroutine behind.
type rig struct {
	*testing.T
	consul  *fakeConsul
	network *fakeNetwork
}

type testMember struct {
	*Member
	workers     *fakeWorkers
	log, events transcript
	// jobWatches counts its watches of Nomad that are running.
	jobWatches atomic.Int32
	kill       context.CancelFunc
	exit       chan run.Exit
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		test(&rig{
			T: t,
			consul: &fakeConsul{
				indexes: map[*run.Snapshot]uint64{}, deadReads: map[string]int{}, changed: make(chan struct{}),
			},
			network: &fakeNetwork{members: map[string]*fakePeers{}},
		})
	})
}

// pass moves the fake clock on, and returns once the members have done all that is due.
func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// newMember returns a member of a job with np = "1:2", which is not running yet.
func (r *rig) newMember(id string) *testMember {
	policy := sim.DefaultPolicy()
	policy.NP, policy.Lease = run.NP{Min: 1, Max: 2}, lease
	ref, slots := run.JobRef{CreateIndex: 1}, []run.Slot{{Group: "group", Task: "train", Role: "trainer", Count: 2}}
	m := &testMember{workers: &fakeWorkers{changed: wake.New()}, exit: make(chan run.Exit, 1)}
	m.Member = New(Config{
		Self: run.Profile{
			ID: id, Alloc: id, Node: id, Group: "group", Task: "train", Role: "trainer",
			Workers: 1, Job: ref, Policy: policy,
		},
		Slots: slots, Store: fakeStore{r.consul, id}, Workers: m.workers, OpenPeers: r.network.open,
		Notify: m.events.add, Log: slog.New(slog.NewTextHandler(&m.log, nil)),
		WatchJob: func(ctx context.Context, report func(*run.Job)) {
			m.jobWatches.Add(1)
			defer m.jobWatches.Add(-1)
			allocs := []run.Alloc{{ID: "a", Group: "group"}, {ID: "b", Group: "group"}}
			report(&run.Job{Ref: ref, Slots: slots, Allocs: allocs})
			<-ctx.Done()
		},
	})
	return m
}

func (r *rig) start(m *testMember) *testMember {
	var ctx context.Context
	ctx, m.kill = context.WithCancel(r.Context())
	go func() { m.exit <- m.Run(ctx) }()
	synctest.Wait()
	return m
}

// train returns two members that are in generation 1. The first is the coordinator.
func (r *rig) train() (a, b *testMember) {
	r.Helper()
	a, b = r.start(r.newMember("a")), r.start(r.newMember("b"))
	r.wantStarts(a, 1)
	r.wantStarts(b, 1)
	r.pass(time.Minute)
	r.consul.forgetRequests()
	return a, b
}

func (r *rig) wantStarts(m *testMember, generations ...uint64) {
	r.Helper()
	if got := m.workers.started(); !slices.Equal(got, generations) || !m.workers.State().Running {
		r.Fatalf("%s started generations %v, and its workers are %+v; want %v, running\n%s",
			m.Self.ID, got, m.workers.State(), generations, strings.Join(m.log.with(), "\n"))
	}
}

func (r *rig) wantExit(m *testMember) run.Exit {
	r.Helper()
	select {
	case exit := <-m.exit:
		return exit
	default:
		r.Fatalf("%s has not exited\n%s", m.Self.ID, strings.Join(m.log.with(), "\n"))
		return run.Exit{}
	}
}

// wantOnce requires exactly one line that holds all the texts.
func (r *rig) wantOnce(in *transcript, texts ...string) {
	r.Helper()
	if n := len(in.with(texts...)); n != 1 {
		r.Errorf("%d lines hold %q; want 1 in:\n%s", n, texts, strings.Join(in.with(), "\n"))
	}
}

// wantBackoff requires the pauses between requests to grow, to vary, and to stay within a sixth of the lease.
func (r *rig) wantBackoff(times []time.Time) {
	r.Helper()
	var pauses []time.Duration
	for i := 1; i < len(times); i++ {
		pauses = append(pauses, times[i].Sub(times[i-1]))
	}
	if len(pauses) < 50 {
		r.Fatalf("only %d requests were repeated", len(pauses))
	}
	const longestFirst = 300 * time.Millisecond
	later := slices.Sorted(slices.Values(pauses[1:]))
	shortest, longest := later[0], later[len(later)-1]
	if pauses[0] > longestFirst || shortest < lease/20 || longest <= longestFirst || longest > lease/6 {
		r.Errorf("the first pause is %s, and the later ones from %s to %s", pauses[0], shortest, longest)
	}
	if len(slices.Compact(later)) < len(pauses)/2 {
		r.Errorf("the pauses have no jitter: %v", pauses)
	}
}
