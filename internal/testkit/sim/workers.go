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

// generation is one that formed, and what really happened to its workers.
type generation struct {
	run        string
	assignment *run.Generation
	formed     time.Duration
	pools      []*pool
	// culprits had an error or a hang of their own. stalled is set when a collective timed out.
	culprits []*pool
	stalled  bool
	// broken is set once it can no longer train, and ending once its script is through.
	broken, ending bool
	// over is set once a record has said so, and planned if that was for a resize or a leave.
	over, planned bool

	// formedBy is the coordinator that formed it, and oneClock is true if the same one ended it.
	formedBy string
	oneClock bool
	// ended is when a record first said so, and stopped when its last workers were gone.
	ended, stopped time.Duration
	// quiet and disturbances are World.atRest and truth.disturbances at its end.
	quiet        bool
	disturbances int

	progressOf
}

// pool is one member's workers in one generation. A nil pool has none. It is a model of worker.Pool.
type pool struct {
	process
	agent      *agent
	generation *generation
	nodeRank   int

	exitCode  int
	hung      bool
	succeeded bool
	stopping  bool
	killAt    time.Duration
	stalling  bool

	// These are for a job with state.
	resumed, leftBehind, handedOver bool
}

func (p *pool) running() bool { return p != nil && !p.gone }

// update changes what the agent knows of its workers.
func (p *pool) update(change func(*run.Workers)) {
	change(&p.agent.workerState)
	p.agent.after(p.w.between(0, 2*ms), p.agent.changed)
}

func (a *agent) Workers() run.Workers { return a.workerState }

func (a *agent) StopWorkers(order run.Stop) { a.pool.stop(order) }

func (a *agent) StartWorkers(assignment *run.Generation, nodeRank int) {
	g := a.w.checkStart(a, assignment)
	if g == nil {
		return
	}
	a.pool = &pool{process: process{w: a.w}, agent: a, generation: g, nodeRank: nodeRank}
	g.pools = append(g.pools, a.pool)
	a.workerState = run.Workers{Running: true, Warming: a.workerState.Warming, Ports: a.workerState.Ports, Pins: a.workerState.Pins, State: a.workerState.State}
	a.pool.watchStall()
	if assignment.State != nil {
		a.pool.resume()
	}
}

// training reports whether all of the generation is there and at work.
func (g *generation) training() bool {
	return g != nil && !g.broken && !g.ending && len(g.pools) == len(g.assignment.Seats) &&
		!slices.ContainsFunc(g.pools, func(p *pool) bool { return p.stopping || p.stalling })
}

func (g *generation) succeeded() bool {
	for i, seat := range g.assignment.Seats {
		if !seat.Auxiliary && !slices.ContainsFunc(g.pools, func(p *pool) bool {
			return p.nodeRank == i && p.succeeded
		}) {
			return false
		}
	}
	return true
}

// finish ends the script in each pool that is not a server.
func (g *generation) finish() {
	g.ending = true
	for _, p := range g.pools {
		if !p.agent.self.Auxiliary {
			p.after(p.w.between(10*ms, 2*time.Second), func() {
				p.succeeded = p.healthy()
				if p.succeeded {
					p.end()
				}
			})
		}
	}
}

func (p *pool) failure() *run.Failure {
	return &run.Failure{Rank: p.generation.assignment.FirstRank(p.nodeRank), At: p.agent.Now()}
}

// crash is a worker's own error. Its peers may well be gone before it has finished dying.
func (p *pool) crash(code int) {
	p.generation.culprits, p.exitCode = append(p.generation.culprits, p), code
	failure := p.failure()
	failure.ExitCode, failure.Summary = code, "ValueError"
	p.breakGeneration()
	p.after(p.w.between(5*ms, 400*ms), func() { p.fail(failure) })
}

func (p *pool) losePeer() {
	if p.healthy() {
		failure := p.failure()
		failure.ExitCode, failure.Summary, failure.Symptom = 1, "Connection closed by peer", true
		p.fail(failure)
	}
}

func (p *pool) fail(failure *run.Failure) {
	p.update(func(w *run.Workers) { w.Failure = failure })
	p.after(p.w.between(ms, 100*ms), p.end)
}

func (p *pool) hang() {
	p.generation.culprits, p.generation.broken, p.hung = append(p.generation.culprits, p), true, true
	for _, peer := range p.generation.pools {
		peer.after(p.w.between(hangTimeout, hangTimeout+time.Second), func() {
			peer.update(func(w *run.Workers) { w.Quiet = true })
		})
	}
}

func (p *pool) breakGeneration() {
	p.generation.broken = true
	for _, peer := range p.generation.pools {
		if peer != p && peer.running() && !p.w.PeersBlock {
			peer.after(p.w.between(20*ms, 300*ms), peer.losePeer)
		}
	}
}

// watchStall times the generation out if this pool stays out of its reach.
func (p *pool) watchStall() {
	if !p.running() {
		return
	}
	was := p.stalling
	p.setFrozen(p.agent.has(Frozen))
	p.stalling = (p.frozen || p.agent.has(NoPeers)) && len(p.generation.assignment.Seats) > 1
	if was || !p.stalling {
		return
	}
	p.w.after(collectiveTimeout, func() {
		if p.stalling && p.running() {
			p.generation.stalled, p.generation.broken = true, true
			for _, peer := range p.generation.pools {
				peer.after(0, peer.losePeer)
			}
		}
	})
}

func (p *pool) stop(order run.Stop) {
	if !p.running() {
		return
	}
	w := p.w
	first := !p.stopping
	if first {
		w.checkStop(p)
		p.leftBehind = order.Grace == 0
		if !order.Failed && !p.leftBehind && p.generation.training() {
			p.generation.stoppedWhole = true
		}
		if order.Hung && p.exitCode == 0 && p.agent.workerState.Failure == nil {
			failure := p.failure()
			failure.Hung, failure.Symptom = true, !p.hung
			p.update(func(w *run.Workers) { w.Failure = failure })
		}
		p.stopping = true
		if !w.IgnoreStop && !p.hung && p.exitCode == 0 {
			p.after(w.between(100*ms, 2*time.Second), p.end)
		}
	}
	if killAt := w.now + order.Grace; first || killAt < p.killAt {
		p.killAt = killAt
		p.agent.after(order.Grace, func() { p.after(w.between(ms, 20*ms), p.end) })
	}
}

func (p *pool) end() {
	p.w.logDetail("%s's workers are gone", p.agent.self.ID)
	p.handOver()
	p.vanish()
	p.update(func(w *run.Workers) {
		w.Running, w.Succeeded, w.Quiet = false, p.succeeded, false
		w.Ports.Lead++
	})
}

func (p *pool) vanish() {
	if p.running() {
		p.gone, p.generation.stopped = true, p.w.now
		if !p.succeeded {
			p.breakGeneration()
		}
	}
}
