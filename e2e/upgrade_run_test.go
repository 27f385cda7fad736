package e2e

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// upgradeLease is so long that neither a busy machine nor killCoordinator's freeze loses a member.
const upgradeLease = "1m"

const mixedWorkersPerMember = 2

// age says which release a member's agent is of.
type age string

const (
	oldMember age = "old"
	newMember age = "new"
)

// mixedRun is a job whose first members are of a release. All that start after the upgrade are new.
// Each change waits for the next generation, and checks its cause and its workers' ranks.
type mixedRun struct {
	*job
	release    release
	runID      string
	generation run.Generation
	ages       map[string]age
}

func startMixedRun(c *cluster, old release) *mixedRun {
	// Without np the run waits for a lost member's replacement, so each change makes exactly one generation.
	m := &mixedRun{release: old, ages: map[string]age{}, job: c.run(spec{
		Count:  4,
		Config: fmt.Sprintf("nproc = %d\nlease = %q", mixedWorkersPerMember, upgradeLease),
		Task:   `kill_timeout = "2m"`,
		Group: `restart {
			attempts = 10
			delay    = "2s"
			mode     = "fail"
		}
		spread { attribute = "${node.unique.name}" }`,
		Script: `trap 'echo "rank $ELASTIC_RANK got USR1"' USR1
			trap 'echo "$ELASTIC_GENERATION $ELASTIC_RANK" >> "$SHARED/checkpoints"; exit 0' TERM
			echo "$ELASTIC_GENERATION $ELASTIC_RANK of $ELASTIC_WORLD_SIZE after $ELASTIC_RESTART_COUNT" >> "$SHARED/starts"
			` + untilDone + `; echo "rank $ELASTIC_RANK is done"`,
	})}
	m.runID = m.next(4, "").ID
	for _, seat := range m.generation.Seats {
		// Nomad can recover a task only once it has stored its handle.
		eventually(c.t, "the task to start", func() error { return containsAll(m.events(seat.Alloc), "Started") })
	}
	m.want(mix{old: 4, coordinator: oldMember})
	return m
}

// next waits for the generation after the last one seen, which must have one of the causes.
func (m *mixedRun) next(members int, causes ...run.Cause) *run.Run {
	m.t.Helper()
	last := m.generation.Number
	m.generation = m.waitGeneration(last, members)
	record := m.currentRecord()
	period := record.History[len(record.History)-1]
	if period.Generation != last+1 || !slices.Contains(causes, period.Cause) {
		m.t.Fatalf("want generation %d with a cause in %q, got the history %+v", last+1, causes, record.History)
	}
	var want []string
	size := members * mixedWorkersPerMember
	for rank := range size {
		want = append(want, fmt.Sprintf("%d %d of %d after %d", m.generation.Number, rank, size, record.Restarts))
	}
	slices.Sort(want)
	eventually(m.t, "each rank to start once", func() error {
		if got := linesOfGeneration(m.lines("starts"), m.generation.Number); !slices.Equal(got, want) {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
	for _, seat := range m.generation.Seats {
		if m.ages[seat.Member] == "" {
			m.ages[seat.Member] = newMember
			if m.release.runsAs(m.t, m.agentPid(seat.Alloc)) {
				m.ages[seat.Member] = oldMember
			}
		}
	}
	return record
}

func (m *mixedRun) currentRecord() *run.Run {
	m.t.Helper()
	record, err := m.record()
	must(m.t, err)
	return record
}

func (m *mixedRun) seatsOf(wanted age) []run.Seat {
	return slices.DeleteFunc(slices.Clone(m.generation.Seats), func(s run.Seat) bool { return m.ages[s.Member] != wanted })
}

func (m *mixedRun) coordinator() run.Seat {
	m.t.Helper()
	member := m.currentRecord().Coordinator.Member
	rank := m.generation.NodeRank(member)
	if rank < 0 {
		m.t.Fatalf("the coordinator %s has no seat in %+v", member, m.generation.Seats)
	}
	return m.generation.Seats[rank]
}

// follower returns a member that does not coordinate.
func (m *mixedRun) follower(wanted age) run.Seat {
	m.t.Helper()
	coordinator := m.coordinator()
	seats := slices.DeleteFunc(m.seatsOf(wanted), func(s run.Seat) bool { return s.Member == coordinator.Member })
	if len(seats) == 0 {
		m.t.Fatalf("no %s member but the coordinator is left", wanted)
	}
	return seats[0]
}

// planned makes a change for which every worker must get to checkpoint.
func (m *mixedRun) planned(change func()) {
	m.t.Helper()
	before := m.generation
	change()
	if saved := linesOfGeneration(m.lines("checkpoints"), before.Number); len(saved) != before.WorldSize() {
		m.t.Fatalf("of %d workers, these checkpointed: %q", before.WorldSize(), saved)
	}
}

func (m *mixedRun) scale(count int) {
	m.t.Helper()
	m.planned(func() {
		shrinks := count < len(m.generation.Seats)
		m.job.scale(count)
		if shrinks {
			// The coordinator may hear first of the count, or of the member that leaves.
			m.next(count, run.CauseResize, run.CauseLeft)
		} else {
			m.next(count, run.CauseResize)
		}
	})
}

// restart is nomad alloc restart.
func (m *mixedRun) restart(seat run.Seat) {
	m.t.Helper()
	m.planned(func() {
		m.c.cli("nomad", "alloc", "restart", seat.Alloc)
		m.next(len(m.generation.Seats), run.CauseLeft)
	})
}

// kill kills a member's agent, and so its workers. Nomad starts a new member in its place.
func (m *mixedRun) kill(seat run.Seat) {
	m.t.Helper()
	must(m.t, syscall.Kill(m.agentPid(seat.Alloc), syscall.SIGKILL))
	m.waitReplaced(seat)
}

func (m *mixedRun) waitReplaced(lost run.Seat) {
	m.t.Helper()
	before := m.generation
	m.next(len(before.Seats), run.CauseLost)
	if m.generation.NodeRank(lost.Member) >= 0 {
		m.t.Fatalf("the killed member %s still has a seat", lost.Member)
	}
	for rank, seat := range before.Seats {
		// The first survivor moves up when node rank 0 is lost.
		now := m.generation.NodeRank(seat.Member)
		movedUp := rank == 1 && before.NodeRank(lost.Member) == 0 && now == 0
		if seat.Member != lost.Member && now != rank && !movedUp {
			m.t.Fatalf("node rank %d became %d when %d was lost", rank, now, before.NodeRank(lost.Member))
		}
	}
}

// killCoordinator picks the successor's age by freezing the other agents until it has taken over.
func (m *mixedRun) killCoordinator(successor age) {
	m.t.Helper()
	victim := m.coordinator()
	if m.ages[victim.Member] == successor {
		m.t.Fatalf("the coordinator is %s already", successor)
	}
	var frozen []int
	for _, seat := range m.seatsOf(m.ages[victim.Member]) {
		if seat.Member != victim.Member {
			frozen = append(frozen, m.agentPid(seat.Alloc))
		}
	}
	signalFrozen := func(sig syscall.Signal) {
		for _, pid := range frozen {
			must(m.t, syscall.Kill(pid, sig))
		}
	}
	signalFrozen(syscall.SIGSTOP)
	must(m.t, syscall.Kill(m.agentPid(victim.Alloc), syscall.SIGKILL))
	m.waitRun("another coordinator", func(record *run.Run) bool { return record.Coordinator.Member != victim.Member })
	signalFrozen(syscall.SIGCONT)
	m.waitReplaced(victim)
}

func (m *mixedRun) killWorker(seat run.Seat) {
	m.t.Helper()
	worker := devcluster.Process{Pid: m.workerPids(seat)[0]}
	want := fmt.Sprintf("rank %s on %s was killed by SIGKILL", worker.Getenv("ELASTIC_RANK"), seat.Node)
	must(m.t, syscall.Kill(worker.Pid, syscall.SIGKILL))
	m.next(len(m.generation.Seats), run.CauseFailure)
	must(m.t, containsAll(m.generation.Reason, want))
}

func waitPlugin(t testing.TB, client *devcluster.Client) (pid int) {
	t.Helper()
	eventually(t, "the driver of "+client.Name, func() error {
		if pid = client.PluginPid(); pid == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	return pid
}
