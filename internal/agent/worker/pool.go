// Package worker runs one member's processes, generation after generation.
//
// A Pool holds what outlives a generation: ports, logs and warm interpreters. A workerGroup is the workers
// of one generation. Each worker has a goroutine that starts it, stops it and says how it ended, so
// the Pool's methods only change state and never wait for a process, a disk or a reader.
package worker

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/agent/state"
	"nomad-driver-elastic/internal/agent/worker/ports"
	"nomad-driver-elastic/internal/agent/worker/preload"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/host/sandbox"
)

// closeTimeout bounds each wait in Close.
const closeTimeout = 2 * time.Second

// Config is what a Pool needs.
type Config struct {
	Task    framework.Task
	Traits  framework.Traits
	Sandbox *sandbox.Sandbox
	WorkDir string
	// ScratchDir is under the task's directory. The pool makes it.
	ScratchDir string
	// Stdout and Stderr are the task's own, which Nomad reads.
	Stdout, Stderr *os.File
	// MappedPorts are the only ports that peers can reach, in bridge mode.
	MappedPorts []int
	// State is nil for a task that keeps no training state.
	State *state.Keeper
	// Notify is given task events, one at a time. It may block.
	Notify func(event string)
	// Changed, if set, is the signal that Pool.Changed returns.
	Changed wake.Signal
}

// Pool is a member's workers. It is safe for concurrent use.
type Pool struct {
	config  Config
	changed wake.Signal
	events  *events
	logs    *logs
	warm    *preload.Set // nil without preload
	// ports belongs to the running group while there is one.
	ports *ports.Reserver
	// serversAreSlow is set once a worker has failed for being started ahead of its servers.
	serversAreSlow atomic.Bool

	mu    sync.Mutex
	state run.Workers
	group *workerGroup // nil unless state.Running
	// launching is true until the group has taken its warm interpreters.
	launching bool
	closed    bool
	// interrupted is run.Workers.Interrupted.
	interrupted string
}

// NewPool reserves ports and begins to warm interpreters.
func NewPool(c Config) (*Pool, error) {
	if c.Changed == nil {
		c.Changed = wake.New()
	}
	p := &Pool{config: c, changed: c.Changed, ports: ports.NewReserver(c.Traits.Ports, c.MappedPorts)}
	if err := p.makeScratchDir(); err != nil {
		return nil, fmt.Errorf("make the workers' scratch directory: %w", err)
	}
	if c.State != nil {
		if err := c.State.Prepare(); err != nil {
			return nil, err
		}
	}
	var err error
	if p.state.Ports, err = p.reservePorts(); err != nil {
		p.ports.Close()
		return nil, err
	}
	p.events = newEvents(c.Notify)
	p.logs = newLogs(c, p.events.post)
	// A static job has no second generation to be warm for.
	if len(c.Task.Config.Preload) > 0 && !c.Traits.Static {
		p.warm = preload.NewSet(p.warmConfig())
	}
	return p, nil
}

func (p *Pool) reservePorts() (reserved run.Ports, err error) {
	// A static generation has its ports from the jobspec.
	if p.config.Traits.Static {
		return reserved, nil
	}
	err = p.config.Sandbox.InNetwork(func() (err error) {
		reserved, err = p.ports.Reserve()
		return err
	})
	return reserved, err
}

// Task returns what the workers are started from.
func (p *Pool) Task() framework.Task { return p.config.Task }

// Start starts the workers of a generation. The last generation's must have ended.
func (p *Pool) Start(g run.Generation, nodeRank int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed || p.state.Broken != "":
	case p.group != nil:
		p.state.Broken = fmt.Sprintf("generation %d was started while generation %d still ran",
			g.Number, p.group.generation.Number)
		p.changed.Raise()
	default:
		p.state = run.Workers{Running: true, Ports: p.state.Ports}
		p.group, p.launching = newWorkerGroup(p, g, nodeRank), true
		go p.group.run()
	}
}

// Stop orders the running workers to end. It may be repeated.
func (p *Pool) Stop(s run.Stop) {
	if g := p.running(); g != nil {
		g.stop.give(s)
	}
}

// Interrupt notes that the agent was told to end by a signal. From then on no exit counts as success.
func (p *Pool) Interrupt(signal string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.interrupted = signal
}

// Signal sends a signal to each worker, and not to its children.
func (p *Pool) Signal(sig syscall.Signal) {
	if g := p.running(); g != nil {
		for _, w := range g.living() {
			w.process.Signal(sig)
		}
	}
}

func (p *Pool) running() *workerGroup {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.group
}

// State returns what is known of the workers now.
func (p *Pool) State() run.Workers {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.state
	state.Interrupted = p.interrupted
	if state.Failure != nil {
		state.Failure = new(*state.Failure)
	}
	if p.warm != nil {
		state.Warming, state.Preload = p.launching || p.warm.Warming(), p.warm.Preload()
	}
	return state
}

// Changed receives when State may have changed.
func (p *Pool) Changed() <-chan struct{} { return p.changed }

// update changes the state on behalf of a group, unless that group has ended.
func (p *Pool) update(g *workerGroup, change func(*run.Workers)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.group != g {
		return
	}
	change(&p.state)
	if !p.state.Running {
		p.group, p.launching = nil, false
	}
	p.changed.Raise()
}

// Close kills what is left and flushes the logs, within a few seconds.
func (p *Pool) Close() {
	p.mu.Lock()
	g, closed := p.group, p.closed
	p.closed = true
	p.mu.Unlock()
	if closed {
		return
	}
	if p.warm != nil {
		p.warm.Close()
	}
	if g != nil {
		g.stop.abort()
		select {
		case <-g.done:
		case <-time.After(closeTimeout):
		}
	}
	if p.running() == nil {
		p.ports.Close()
	}
	p.logs.close(time.Now().Add(closeTimeout))
	p.events.close(closeTimeout)
}
