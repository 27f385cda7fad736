package sim

import (
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// truth is what really happened. No agent sees it.
type truth struct {
	agents map[string]*agent
	runs   map[string]*runTruth
	// latest is the last generation to form, and formed counts them.
	latest *generation
	formed int
	// disturbances counts the times that a fault began or ended, an agent came or went, or a read was stale.
	disturbances    int
	lastDisturbance time.Duration
	// writes holds the times at which the run record was written.
	writes []time.Duration
	// sizes holds what each role's jobspec or count ever asked for, and edits what an operator did.
	sizes map[string][]run.NP
	edits []run.NP
	// staleEdits counts the edits that were for an earlier run.
	staleEdits int
	// lastResize is when an operator last asked for a size.
	lastResize time.Duration

	// lastFault is when anything but an order of Nomad's last began or ended.
	lastFault time.Duration
	// saved holds the pieces of state that may still exist, and inDir the digests of those in state.dir.
	saved []savedPiece
	inDir map[string]bool

	// record is the most advanced run record that was ever written.
	record *run.Run
	// recordLost is true from Consul's loss of that record until it is put back.
	recordLost bool
	lastLoss   time.Duration
	// historyLost is set if meanwhile no member in reach of Consul remembered it. Nothing can then keep
	// the run from repeating its past, so the checks that compare with the past are off until the members
	// agree on a record again. historyLosses counts those times.
	historyLost   bool
	historyLosses int
}

type runTruth struct {
	record      *run.Run
	generations []*generation
	// submission is that of the members of its first generation.
	submission int
	// earlierFaults counts the restarts from before a loss of its history.
	earlierFaults int
	quickFailures quickFailures
}

func newTruth() truth {
	return truth{agents: map[string]*agent{}, runs: map[string]*runTruth{}, sizes: map[string][]run.NP{}, inDir: map[string]bool{}, lastFault: -time.Hour}
}

func (r *runTruth) generation(number uint64) *generation {
	for _, g := range slices.Backward(r.generations) {
		if g.assignment.Number == number {
			return g
		}
	}
	return nil
}

// add makes a generation the run's last. One that a member has put back keeps its own past.
func (r *runTruth) add(g *generation) {
	if i := r.find(g.assignment); i >= 0 {
		g = r.generations[i]
		r.generations = slices.Delete(r.generations, i, i+1)
	}
	r.generations = append(r.generations, g)
}

func (r *runTruth) find(assignment *run.Generation) int {
	return slices.IndexFunc(r.generations, func(g *generation) bool { return !g.differsFrom(assignment) })
}

// progress orders the records of one run.
func progress(record *run.Run) uint64 {
	switch {
	case record.Phase.Over():
		return 4*record.Generation.Number + 3
	case record.Phase == run.Running:
		return 4 * record.Generation.Number
	case record.Incident != nil && record.Incident.Judged:
		return 4*record.Generation.Number + 2
	}
	return 4*record.Generation.Number + 1
}

func (w *World) noteDisturbance() {
	w.truth.disturbances++
	w.truth.lastDisturbance = w.now
}

func (w *World) noteFault() { w.truth.lastFault = w.now }

func (w *World) noteSizes() {
	w.truth.lastResize = w.now
	for role := range w.nomad.roles() {
		w.truth.sizes[role] = append(w.truth.sizes[role], w.nomad.size(role))
	}
}

// roles gives each role once, with the first of its groups.
func (n *nomad) roles() func(yield func(string, Group) bool) {
	return func(yield func(string, Group) bool) {
		for i, group := range n.job.Groups {
			first := !slices.ContainsFunc(n.job.Groups[:i], func(g Group) bool { return g.Role == group.Role })
			if first && !yield(group.Role, group) {
				return
			}
		}
	}
}

// size is the np that the jobspec asks of a role now.
func (n *nomad) size(role string) run.NP {
	count, step := 0, 1
	for _, group := range n.job.Groups {
		if group.Role == role {
			if group.Policy.NP.IsSet() {
				return group.Policy.NP
			}
			count, step = count+group.Count, group.Policy.Step
		}
	}
	size := max(count-count%step, step)
	return run.NP{Min: size, Max: size}
}
