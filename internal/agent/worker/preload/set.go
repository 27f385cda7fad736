// Package preload keeps a Python interpreter ready for each worker of a member's next generation.
//
// An interpreter is the worker's own command, started early. A hook (python/) holds it
// after the imports and before the script, until a generation gives it the rest of its environment.
package preload

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/agent/worker/output"
	"nomad-driver-elastic/internal/host/sandbox"
)

const (
	acceleratorFiles = `/dev/(nvidia\d|kfd|dri/render|davinci\d|xpu\d|cambricon_dev|accel)`
	// The next interpreter's imports would compete with the set-up of a script, which tends to be longer
	// where the imports are. So they are put off for half the time that they take, within these bounds.
	minRefillDelay, maxRefillDelay = time.Second, 10 * time.Second
	// auto, among the modules, stands for all that the script imports.
	auto = "auto"
)

// Config says what to keep warm.
type Config struct {
	Sandbox *sandbox.Sandbox
	// Argv is the workers' command. A generation may change the script's arguments.
	Argv []string
	Dir  string
	// Envs holds each worker's environment, without what a generation adds.
	Envs []map[string]string
	// Variables are names that a generation is known to add.
	Variables []string
	Modules   []string
	// HookDir is a directory that the task's user can make.
	HookDir string
	// Devices is a pattern for the files that a waiting interpreter must not hold. It defaults to accelerators.
	Devices string
	// Timeout bounds the warming of one interpreter.
	Timeout time.Duration
	// Notify is told of problems, and Changed when Warming or Preload may have changed. Neither may block.
	Notify  func(event string)
	Changed func()
}

// Set is one member's warm interpreters. It is safe for concurrent use.
type Set struct {
	config Config
	ctx    context.Context
	cancel context.CancelFunc
	// usable checks, once, that the command can be held in the hook.
	usable func() error

	mu          sync.Mutex
	slotChanged *sync.Cond
	plan        plan
	slots       []slot
	notified    map[string]bool
	// importTime is how long the latest interpreter took to get ready.
	importTime time.Duration
}

type slotState int

const (
	empty slotState = iota
	warming
	// settled is ready, or cold until the next generation has started.
	settled
)

type slot struct {
	state slotState
	in    *interpreter
	// takeCount rises at each reset, so that a late result can be told from a current one.
	takeCount int
	// next is how a start would go once the slot has settled, and started how the last one went.
	next, started outcome
	// startOver is why the last worker has exited in order to be started again.
	startOver string
}

// reset empties the slot. Later reports of its interpreter have no effect on it.
func (slot *slot) reset() { slot.state, slot.in, slot.takeCount = empty, nil, slot.takeCount+1 }

// NewSet begins to warm an interpreter for each worker.
func NewSet(c Config) *Set {
	s := &Set{config: c, slots: make([]slot, len(c.Envs)), notified: map[string]bool{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.plan = emptyPlan(c.Argv)
	s.plan.Modules = slices.DeleteFunc(append(s.plan.Modules, c.Modules...), func(name string) bool { return name == auto })
	s.plan.Auto, s.plan.StartOverSeconds = slices.Contains(c.Modules, auto), c.Timeout.Seconds()
	s.plan.Variables, s.plan.Devices = append(s.plan.Variables, c.Variables...), cmp.Or(c.Devices, acceleratorFiles)
	s.usable = sync.OnceValue(s.probe)
	s.slotChanged = sync.NewCond(&s.mu)
	s.mu.Lock()
	defer s.mu.Unlock()
	for localRank := range s.slots {
		s.fillIfEmpty(localRank)
	}
	return s
}

// Warming is true while an interpreter is yet to be ready.
func (s *Set) Warming() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.slots, func(slot slot) bool { return slot.state != settled })
}

// Take turns a worker's interpreter into that worker, even if it is still importing, and schedules
// the next one. It returns nil if warming has failed, or if the context ends before there is a process.
func (s *Set) Take(ctx context.Context, localRank int, argv []string, env map[string]string) (*sandbox.Process, *output.Pipes) {
	changed := changes(s.config.Envs[localRank], env)
	defer context.AfterFunc(ctx, func() { s.change(func() {}) })()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.plan.Variables = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(s.plan.Variables, maps.Keys(changed)))))
	// Starting an interpreter only now is as fast as a cold start, and tells when its imports are over.
	s.fillIfEmpty(localRank)
	slot := &s.slots[localRank]
	for slot.state == warming && slot.in == nil {
		if ctx.Err() != nil {
			return nil, nil
		}
		s.slotChanged.Wait()
	}
	in := slot.in
	slot.started, slot.startOver = slot.next, ""
	if slot.state == warming {
		slot.started = stillImporting
	}
	slot.reset()
	if in == nil {
		s.refillSoon(localRank)
		return nil, nil
	}
	in.process.IncludeInSweep()
	in.taken = true
	in.expectReportBy(time.Time{})
	in.send(order{Launch: &launch{Argv: argv, Env: changed}})
	return in.process, in.pipes
}

// StartOver says why a worker has exited in order to be started again, if it has.
func (s *Set) StartOver(localRank int) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.slots[localRank].startOver
}

// Close kills the interpreters that are waiting.
func (s *Set) Close() {
	s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, slot := range s.slots {
		if slot.in != nil {
			slot.in.process.SignalGroup(syscall.SIGKILL)
		}
	}
}

// fillIfEmpty needs s.mu.
func (s *Set) fillIfEmpty(localRank int) {
	if slot := &s.slots[localRank]; slot.state == empty && s.ctx.Err() == nil {
		slot.state = warming
		go s.fill(localRank, slot.takeCount)
	}
}

// refillSoon needs s.mu.
func (s *Set) refillSoon(localRank int) {
	delay := min(max(s.importTime/2, minRefillDelay), maxRefillDelay)
	time.AfterFunc(delay, func() { s.change(func() { s.fillIfEmpty(localRank) }) })
}

// change runs under the lock, and wakes those who wait for the set.
func (s *Set) change(apply func()) {
	defer s.config.Changed()
	s.mu.Lock()
	defer s.mu.Unlock()
	apply()
	s.slotChanged.Broadcast()
}
