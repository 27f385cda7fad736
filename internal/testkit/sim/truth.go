package sim

import (
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// catchUp is the time that a member gets, once it can be reached again, to hear the news and kill
// its stale workers. It covers one request that was sent while its network was slow.
const catchUp = 7 * time.Second

// truth is what really happened. No agent sees it.
type truth struct {
	agents map[string]*agent
	runs   map[string]*runTruth
	// latest is the last generation to form.
	latest *generation
	// disturbances counts the times that a fault began or ended, or an agent came or went.
	disturbances    int
	lastDisturbance time.Duration
	// writes holds the times at which the run record was written.
	writes []time.Duration
	// sizes holds what each role's jobspec or count ever asked for, and edits what an operator did.
	sizes map[string][]run.NP
	edits []run.NP
	// staleEdits counts the edits that were for an earlier run.
	staleEdits int

	// record is the most advanced run record that was ever written.
	record *run.Run
	// recordLost is true from Consul's loss of that record until it is put back.
	recordLost bool
	// historyLost is set for good if meanwhile no member in reach of Consul remembered it. Nothing can
	// then keep the run from repeating its past, so the checks that compare with the past end.
	historyLost bool
}

type runTruth struct {
	record      *run.Run
	generations []*generation
	// submission is that of the members of its first generation.
	submission int
}

func newTruth() truth {
	return truth{agents: map[string]*agent{}, runs: map[string]*runTruth{}, sizes: map[string][]run.NP{}}
}

func (r *runTruth) generation(number uint64) *generation {
	for _, g := range slices.Backward(r.generations) {
		if g.assignment.Number == number {
			return g
		}
	}
	return nil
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

// remembers reports whether a record is as far on as the most advanced one.
func (t *truth) remembers(record *run.Run) bool {
	if record == nil || record.ID != t.record.ID {
		return false
	}
	return progress(record) > progress(t.record) || (progress(record) == progress(t.record) && record.Restarts <= t.record.Restarts)
}

// reachability is when the others last had cause to think a member lost.
type reachability struct {
	unreachable bool
	// lastUnreachable is 0 if never. lastOffline counts Consul's own outages too.
	lastUnreachable time.Duration
	offline         bool
	lastOffline     time.Duration
}

func (a *agent) unreachableSince(t time.Duration) bool {
	return a.gone || a.unreachable || (a.lastUnreachable > 0 && a.lastUnreachable >= t)
}

func (a *agent) offlineSince(t time.Duration) bool {
	return a.unreachableSince(t) || a.offline || (a.lastOffline > 0 && a.lastOffline >= t)
}

// noteReachability counts a member as out of reach when it is frozen or cut off from Consul, or
// when beacons are in trouble and so is its contact with Consul. One of the last two is not enough.
func (w *World) noteReachability() {
	beaconTrouble := w.Firewall != NoFirewall || slices.ContainsFunc(w.agents, func(a *agent) bool { return a.has(NoPeers) })
	for _, a := range w.agents {
		if a.unreachable {
			a.lastUnreachable = w.now
		}
		if a.offline {
			a.lastOffline = w.now
		}
		a.offline = w.consulDown || a.has(Slow)
		// Requests that fail for a whole lease are as good as none.
		cutOff := a.has(NoConsul) || (a.has(Slow) && a.saysCutOff)
		a.unreachable = a.frozen || cutOff || (beaconTrouble && (a.offline || w.store.Session(a.self.ID) == 0))
	}
}

func (w *World) noteDisturbance() {
	w.truth.disturbances++
	w.truth.lastDisturbance = w.now
}

func (w *World) noteRecordLost() {
	w.truth.recordLost = w.truth.record != nil
	w.noteDisturbance()
	w.watchLostRecord()
}

func (w *World) watchLostRecord() {
	t := &w.truth
	if !t.recordLost || t.historyLost {
		return
	}
	t.historyLost = !slices.ContainsFunc(w.agents, func(a *agent) bool {
		return !a.gone && !a.outgoing && !a.has(Frozen|AgentFrozen|NoConsul|Slow) && a.client.slowUntil <= w.now &&
			t.remembers(a.loop.Run())
	})
	if t.historyLost {
		w.logDetail("no member in reach remembers the lost record")
	}
}

func (w *World) noteSizes() {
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
