package sim

import (
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

const (
	hangTimeout = 10 * time.Second
	// collectiveTimeout is how long workers wait for a peer that is frozen or cut off.
	collectiveTimeout = 8 * time.Second
)

// gang is the workers of one generation, and what really happened to them.
type gang struct {
	run        string
	generation *run.Generation
	formed     time.Duration
	crews      []*crew
	// culprits had an error or a hang of their own. stalled is set when a collective timed out.
	culprits []*crew
	stalled  bool
	// broken is set once it can no longer train, and ending once its script is through.
	broken, ending bool
	// over is set once a record has said so, and planned if that was for a resize or a leave.
	over, planned bool
}

// crew is one member's workers in one generation. A nil crew has none. It is a model of worker.Pool.
type crew struct {
	process
	agent    *agent
	gang     *gang
	nodeRank int

	exitCode  int
	hung      bool
	succeeded bool
	told      bool
	killAt    time.Duration
	stalling  bool
}

func (c *crew) running() bool { return c != nil && !c.gone }

// update changes what the agent knows of its workers.
func (c *crew) update(change func(*run.Workers)) {
	change(&c.agent.workerState)
	c.agent.after(c.w.between(0, 2*ms), c.agent.changed)
}

func (a *agent) Workers() run.Workers { return a.workerState }

func (a *agent) StopWorkers(order run.Stop) { a.crew.stop(order) }

func (a *agent) StartWorkers(generation *run.Generation, nodeRank int) {
	g := a.w.checkStart(a, generation)
	if g == nil {
		return
	}
	a.crew = &crew{process: process{w: a.w}, agent: a, gang: g, nodeRank: nodeRank}
	g.crews = append(g.crews, a.crew)
	a.workerState = run.Workers{Running: true, Warming: a.workerState.Warming, Ports: a.workerState.Ports}
	a.crew.watchStall()
}

// training reports whether all of the gang is there and at work.
func (g *gang) training() bool {
	return g != nil && !g.broken && !g.ending && len(g.crews) == len(g.generation.Seats) &&
		!slices.ContainsFunc(g.crews, func(c *crew) bool { return c.told || c.stalling })
}

func (g *gang) succeeded() bool {
	for i, seat := range g.generation.Seats {
		if !seat.Auxiliary && !slices.ContainsFunc(g.crews, func(c *crew) bool { return c.nodeRank == i && c.succeeded }) {
			return false
		}
	}
	return true
}

// finish ends the script in each crew that is not a server.
func (g *gang) finish() {
	g.ending = true
	for _, c := range g.crews {
		if !c.agent.self.Auxiliary {
			c.after(c.w.between(10*ms, 2*time.Second), func() {
				if c.succeeded = c.healthy(); c.succeeded {
					c.end()
				}
			})
		}
	}
}

func (c *crew) failure() *run.Failure {
	return &run.Failure{Rank: c.gang.generation.FirstRank(c.nodeRank), At: c.agent.Now()}
}

// crash is a worker's own error. Its peers may well be gone before it has finished dying.
func (c *crew) crash(code int) {
	c.gang.culprits, c.exitCode = append(c.gang.culprits, c), code
	failure := c.failure()
	failure.ExitCode, failure.Summary = code, "ValueError"
	c.breakGang()
	c.after(c.w.between(5*ms, 400*ms), func() { c.fail(failure) })
}

func (c *crew) losePeer() {
	if c.healthy() {
		failure := c.failure()
		failure.ExitCode, failure.Summary, failure.Symptom = 1, "Connection closed by peer", true
		c.fail(failure)
	}
}

func (c *crew) fail(failure *run.Failure) {
	c.update(func(w *run.Workers) { w.Failure = failure })
	c.after(c.w.between(ms, 100*ms), c.end)
}

func (c *crew) hang() {
	c.gang.culprits, c.gang.broken, c.hung = append(c.gang.culprits, c), true, true
	for _, peer := range c.gang.crews {
		peer.after(c.w.between(hangTimeout, hangTimeout+time.Second), func() {
			peer.update(func(w *run.Workers) { w.Quiet = true })
		})
	}
}

func (c *crew) breakGang() {
	c.gang.broken = true
	for _, peer := range c.gang.crews {
		if peer != c && peer.running() && !c.w.PeersBlock {
			peer.after(c.w.between(20*ms, 300*ms), peer.losePeer)
		}
	}
}

// watchStall times the gang out if this crew stays out of its reach.
func (c *crew) watchStall() {
	if !c.running() {
		return
	}
	was := c.stalling
	c.frozenIf(c.agent.has(Frozen))
	if c.stalling = (c.frozen || c.agent.has(NoPeers)) && len(c.gang.generation.Seats) > 1; was || !c.stalling {
		return
	}
	c.w.after(collectiveTimeout, func() {
		if c.stalling && c.running() {
			c.gang.stalled, c.gang.broken = true, true
			for _, peer := range c.gang.crews {
				peer.after(0, peer.losePeer)
			}
		}
	})
}

func (c *crew) stop(order run.Stop) {
	if !c.running() {
		return
	}
	w := c.w
	first := !c.told
	if first {
		w.checkStop(c)
		if order.Hung && c.exitCode == 0 && c.agent.workerState.Failure == nil {
			failure := c.failure()
			failure.Hung, failure.Symptom = true, !c.hung
			c.update(func(w *run.Workers) { w.Failure = failure })
		}
		if c.told = true; !w.Stubborn && !c.hung && c.exitCode == 0 {
			c.after(w.between(100*ms, 2*time.Second), c.end)
		}
	}
	if killAt := w.now + order.Grace; first || killAt < c.killAt {
		c.killAt = killAt
		c.agent.after(order.Grace, func() { c.after(w.between(ms, 20*ms), c.end) })
	}
}

func (c *crew) end() {
	c.w.note("%s's workers are gone", c.agent.self.ID)
	c.vanish()
	c.update(func(w *run.Workers) {
		w.Running, w.Succeeded, w.Quiet = false, c.succeeded, false
		w.Ports.Lead++
	})
}

func (c *crew) vanish() {
	if c.running() {
		if c.gone = true; !c.succeeded {
			c.breakGang()
		}
	}
}
