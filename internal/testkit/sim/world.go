package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// Options hold for the whole life of a world.
type Options struct {
	// Random draws delays and clock offsets. Without it, everything takes its shortest time.
	Random *rand.Rand
	// Story receives what an operator could see, and Detail what goes on behind it. Either may be nil.
	Story, Detail func(at time.Duration, line string)
	// Firewall keeps every beacon from being heard.
	Firewall Firewall
	// PeersBlock leaves workers stuck in a collective when a peer vanishes. Otherwise they exit 1.
	PeersBlock bool
	// IgnoreStop makes workers ignore the stop signal.
	IgnoreStop bool
	// MixedReleases starts some members without features.
	MixedReleases bool
	// WarmUp is how long an agent takes to have interpreters ready.
	WarmUp time.Duration
	// PullTime, if set, gives the job an image that takes so long to pull.
	PullTime time.Duration
	// State is the job's training state, and StateDir gives it a durable directory.
	State    StateKind
	StateDir bool
	// Encode passes run records through JSON, as the real store does. It is slow.
	Encode bool
}

// World is a cluster with one job.
type World struct {
	Options
	clock
	store      Store
	consulDown bool
	// states holds the latest states of the store, the present one last. A stale read returns an earlier one.
	states    []storeState
	lastIndex uint64
	nomad     nomad
	// agents holds those that run, or whose session has yet to end.
	agents []*agent
	truth  truth
	steps  int
	err    error
}

// NewWorld returns a cluster with no job yet.
func NewWorld(options Options) *World {
	w := &World{Options: options, clock: clock{random: options.Random}, truth: newTruth()}
	w.stored()
	return w
}

// Err returns the first broken guarantee. The world stands still after it.
func (w *World) Err() error { return w.err }

// Record returns the run record in Consul, or nil.
func (w *World) Record() *run.Run { return w.store.Read(false).Run }

// Wait lets time pass.
func (w *World) Wait(d time.Duration) {
	const maxEvents = 200_000
	for deadline := w.now + d; w.err == nil && w.tick(deadline); {
		w.watchLostRecord()
		w.checkStaleWorkers()
		if w.scheduled > maxEvents {
			w.fail("the members never come to rest")
		}
	}
	w.watchLostRecord()
}

// Statuses returns a line for each running agent, with the sentence that it shows in Consul.
func (w *World) Statuses() []string {
	var lines []string
	for _, a := range w.live() {
		lines = append(lines, a.self.ID+": "+a.status.Sentence)
	}
	return lines
}

func (w *World) live() []*agent {
	return slices.DeleteFunc(slices.Clone(w.agents), func(a *agent) bool { return a.gone })
}

func (w *World) fail(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf("at %s: %s", w.now.Round(ms), fmt.Sprintf(format, args...))
	}
}

func (w *World) logStory(format string, args ...any) {
	if w.Story != nil {
		w.Story(w.now, fmt.Sprintf(format, args...))
	}
}

func (w *World) logDetail(format string, args ...any) {
	if w.Detail != nil {
		w.Detail(w.now, fmt.Sprintf(format, args...))
	}
}

// conditionsChanged lets everyone find out, in their own time, about a fault or its end.
func (w *World) conditionsChanged() {
	w.agents = slices.DeleteFunc(w.agents, func(a *agent) bool { return a.gone && w.store.Session(a.self.ID) == 0 })
	w.noteDisturbance()
	w.noteReachability()
	for _, a := range w.agents {
		a.watchSession()
		if !a.gone {
			a.watchConnection()
			a.updateLinks()
			a.pool.watchStall()
		}
	}
}
