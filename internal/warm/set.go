// Package warm keeps a Python interpreter ready for each worker of a member's next generation.
//
// An interpreter is the worker's own command, started early. A hook (sitecustomize.py) holds it
// after the imports and before the script, until a generation gives it the rest of its environment.
package warm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/sandbox"
	"nomad-driver-elastic/internal/worker/cause"
	"nomad-driver-elastic/internal/worker/output"
)

const (
	acceleratorFiles = `/dev/(nvidia\d|kfd|dri/render|davinci\d|xpu\d|cambricon_dev|accel)`
	// refillDelay keeps the next interpreter's imports from competing with the start of a script.
	refillDelay = time.Second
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
	// Notify is told of problems, and Changed when Warming may have changed. Neither may block.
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
	told        map[string]bool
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
	// turn counts the takes, so that a late result can be told from a current one.
	turn int
}

// NewSet begins to warm an interpreter for each worker.
func NewSet(c Config) *Set {
	s := &Set{config: c, slots: make([]slot, len(c.Envs)), told: map[string]bool{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.plan = plan{
		Argv: c.Argv, Modules: c.Modules, Optional: []string{}, Excluded: []string{},
		Variables: append([]string{}, c.Variables...), Devices: cmp.Or(c.Devices, acceleratorFiles),
	}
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

// Take turns a worker's interpreter into that worker, even if it is still importing, and sees to
// the next one. It returns nil if warming has failed, or if the context ends before there is a process.
func (s *Set) Take(ctx context.Context, localRank int, argv []string, env map[string]string) (*sandbox.Process, *output.Pipes) {
	changed := changes(s.config.Envs[localRank], env)
	defer context.AfterFunc(ctx, func() { s.change(func() {}) })()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.plan.Variables = union(s.plan.Variables, slices.Collect(maps.Keys(changed)))
	// Starting an interpreter only now is as fast as a cold start, and tells when its imports are over.
	s.fillIfEmpty(localRank)
	place := &s.slots[localRank]
	for place.state == warming && place.in == nil {
		if ctx.Err() != nil {
			return nil, nil
		}
		s.slotChanged.Wait()
	}
	in := place.in
	*place = slot{turn: place.turn + 1}
	if in == nil {
		s.refillSoon(localRank)
		return nil, nil
	}
	in.process.Enlist()
	go in.send(launch{Argv: argv, Env: changed})
	return in.process, in.pipes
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
		go s.fill(localRank, slot.turn)
	}
}

func (s *Set) refillSoon(localRank int) {
	time.AfterFunc(refillDelay, func() { s.change(func() { s.fillIfEmpty(localRank) }) })
}

// change runs under the lock, and wakes those who wait in Take.
func (s *Set) change(apply func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply()
	s.slotChanged.Broadcast()
}

// probe tries the hook on a harmless command, since a Python that ignores it would run the script.
func (s *Set) probe() error {
	c := s.config
	if strings.Contains(c.HookDir, ":") {
		return fmt.Errorf("PYTHONPATH cannot hold the directory %q", c.HookDir)
	}
	var python []string
	err := c.Sandbox.AsUser(func() (err error) {
		python, err = interpreterOf(c.Argv, c.Dir, c.Envs[0]["PATH"])
		return err
	})
	if err != nil {
		return err
	}
	nothing := plan{Argv: append(python, "-c", "pass"), Modules: []string{}, Optional: []string{}, Variables: []string{}}
	in, err := startInterpreter(c, c.Envs[0], nothing)
	if err != nil {
		return err
	}
	defer func() { _ = in.socket.Close() }()
	defer in.discard()
	in.send(nothing)
	if _, err := in.receive(time.Now().Add(c.Timeout)); err != nil {
		return fmt.Errorf("%q does not load sitecustomize from PYTHONPATH; -I, -E and -S prevent that", strings.Join(python, " "))
	}
	return nil
}

// fill warms one slot. Each module that turns out not to be preloadable takes a new interpreter.
func (s *Set) fill(localRank, turn int) {
	err := s.usable()
	deadline := time.Now().Add(s.config.Timeout)
	for again := true; again && err == nil; {
		again, err = s.attempt(localRank, turn, deadline)
	}
	if err != nil {
		s.tell("Preload failed, so workers start cold: " + err.Error())
	}
	s.settle(localRank, turn)
}

// attempt runs one interpreter until it is taken and launched, or has failed.
func (s *Set) attempt(localRank, turn int, deadline time.Time) (again bool, err error) {
	s.mu.Lock()
	p := s.plan
	s.mu.Unlock()
	if len(p.Modules)+len(p.Optional) == 0 {
		return false, nil
	}
	in, err := startInterpreter(s.config, s.config.Envs[localRank], p)
	if err != nil {
		return false, err
	}
	in.send(p)
	if !s.swap(localRank, turn, in) {
		in.discard()
		return false, in.socket.Close()
	}
	r, err := in.receive(deadline)
	if err == nil && r.Ready {
		s.settle(localRank, turn)
		r, err = in.receive(time.Time{})
	}
	if r.Module != "" {
		s.exclude(r)
	} else if r.Problem != "" {
		s.tell("A worker started cold, because " + r.Problem)
	}
	if !s.swap(localRank, turn, nil) {
		// It may have yet to read its launch, and closes its end when it has.
		_ = in.socket.SetReadDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, in.socket)
		s.refillSoon(localRank)
		return false, in.socket.Close()
	}
	ending := in.discard()
	_ = in.socket.Close()
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		err = errors.New("the interpreter " + ending)
	}
	return err == nil, err
}

// swap puts an interpreter, or none, into a slot, unless its turn has passed or the set is closed.
func (s *Set) swap(localRank, turn int, in *interpreter) (done bool) {
	s.change(func() {
		if done = s.slots[localRank].turn == turn && (in == nil || s.ctx.Err() == nil); done {
			s.slots[localRank].in = in
		}
	})
	return done
}

func (s *Set) settle(localRank, turn int) {
	s.change(func() {
		if s.slots[localRank].turn == turn {
			s.slots[localRank].state = settled
		}
	})
	s.config.Changed()
}

// exclude leaves a module out of all later interpreters.
func (s *Set) exclude(r report) {
	s.mu.Lock()
	p := &s.plan
	p.Excluded = union(p.Excluded, []string{r.Module})
	isExcluded := func(name string) bool { return slices.Contains(p.Excluded, name) }
	p.Modules = slices.DeleteFunc(slices.Clone(p.Modules), isExcluded)
	p.Optional = slices.DeleteFunc(union(p.Optional, r.Kept), isExcluded)
	s.mu.Unlock()
	s.tell(fmt.Sprintf("Module %s is not preloaded, so its import starts cold: it %s", r.Module, r.Problem))
}

// tell reports a problem once, however many workers and generations meet it.
func (s *Set) tell(event string) {
	event = cause.Summary(event)
	s.mu.Lock()
	told := s.told[event]
	s.told[event] = true
	s.mu.Unlock()
	if !told && s.ctx.Err() == nil {
		s.config.Notify(event)
	}
}

// union returns a new slice with the names of a, then those that only b has.
func union(a, b []string) []string {
	all := slices.Clone(a)
	for _, name := range b {
		if !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	return all
}
