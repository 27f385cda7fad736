package e2e

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// waitRun waits until the run record satisfies ok, and returns it.
func (j *job) waitRun(what string, ok func(*run.Run) bool) (record *run.Run) {
	j.t.Helper()
	eventually(j.t, what, func() (err error) {
		// Asked first, so that a record that is final is also the last one read.
		allEnded := j.allEnded()
		if record, err = j.record(); err == nil && !ok(record) {
			err = errors.New(describeRun(record))
		}
		if err != nil && allEnded {
			return hopeless{fmt.Errorf("every allocation has ended: %w", err)}
		}
		return err
	})
	return record
}

// allEnded reports whether Nomad has nothing of the job running, and nothing to come.
func (j *job) allEnded() bool {
	info, _, err := j.c.Nomad.Jobs().Info(j.ID, j.query())
	if err != nil || *info.Status != "dead" || *info.Stop {
		return false
	}
	allocs := j.allocs()
	return slices.ContainsFunc(allocs, func(a *nomad.AllocationListStub) bool { return a.JobVersion == *info.Version }) &&
		!slices.ContainsFunc(allocs, func(a *nomad.AllocationListStub) bool { return !allocEnded(a) })
}

func allocEnded(alloc *nomad.AllocationListStub) bool {
	return alloc.ClientStatus != nomad.AllocClientStatusPending && alloc.ClientStatus != nomad.AllocClientStatusRunning
}

// waitGeneration waits for a running generation of so many members whose number is above after.
func (j *job) waitGeneration(after uint64, members int) run.Generation {
	j.t.Helper()
	return j.waitRun(fmt.Sprintf("a generation of %d members after number %d", members, after), func(record *run.Run) bool {
		return record.Phase == run.Running && record.Generation.Number > after && len(record.Generation.Seats) == members
	}).Generation
}

// waitEnded waits until the job has at least count allocations and all have ended, and returns them.
func (j *job) waitEnded(count int) (allocs []*nomad.AllocationListStub) {
	j.t.Helper()
	eventually(j.t, fmt.Sprintf("%d allocations to end", count), func() error {
		if allocs = j.allocs(); len(allocs) < count {
			return fmt.Errorf("there are %d", len(allocs))
		}
		for _, alloc := range allocs {
			if !allocEnded(alloc) {
				return fmt.Errorf("%s is %s", alloc.Name, alloc.ClientStatus)
			}
		}
		return nil
	})
	return allocs
}

// waitComplete is waitEnded for allocations that must all succeed.
func (j *job) waitComplete(count int) []*nomad.AllocationListStub {
	j.t.Helper()
	return j.waitStatus(count, nomad.AllocClientStatusComplete)
}

// waitFailed is waitEnded for allocations that must all fail.
func (j *job) waitFailed(count int) []*nomad.AllocationListStub {
	j.t.Helper()
	return j.waitStatus(count, nomad.AllocClientStatusFailed)
}

func (j *job) waitStatus(count int, want string) []*nomad.AllocationListStub {
	j.t.Helper()
	allocs := j.waitEnded(count)
	for _, alloc := range allocs {
		if alloc.ClientStatus != want {
			j.t.Fatalf("%s is %s, want %s", alloc.Name, alloc.ClientStatus, want)
		}
	}
	return allocs
}

// waitEvent waits until the job's task events hold every part.
func (j *job) waitEvent(parts ...string) {
	j.t.Helper()
	eventually(j.t, "a task event", func() error { return containsAll(j.events(), parts...) })
}

// waitLog waits until the job's logs hold every part.
func (j *job) waitLog(parts ...string) {
	j.t.Helper()
	eventually(j.t, "a log line", func() error { return containsAll(j.logs(), parts...) })
}

// waitLines waits until a file in job.Dir has at least count lines, and returns them all.
func (j *job) waitLines(name string, count int) (lines []string) {
	j.t.Helper()
	eventually(j.t, fmt.Sprintf("%d lines in %s", count, name), func() error {
		if lines = j.lines(name); len(lines) < count {
			return fmt.Errorf("it has %q", lines)
		}
		return nil
	})
	return lines
}

// agentPid waits for an allocation's agent.
func (j *job) agentPid(allocID string) int {
	j.t.Helper()
	var agents []devcluster.Process
	eventually(j.t, "the agent of "+allocID, func() error {
		if agents = j.c.Agents(allocID); len(agents) == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	return agents[0].Pid
}

// workerPids waits until every seat has all its workers, and returns their pids, sorted within each seat.
func (j *job) workerPids(seats ...run.Seat) (pids []int) {
	j.t.Helper()
	for _, seat := range seats {
		agent := j.agentPid(seat.Alloc)
		var workers []devcluster.Process
		eventually(j.t, fmt.Sprintf("%d workers in %s", seat.Workers, seat.Alloc), func() error {
			if workers = devcluster.Workers(agent); len(workers) != seat.Workers {
				return fmt.Errorf("the agent has %v", devcluster.Descendants(agent))
			}
			return nil
		})
		first := len(pids)
		for _, worker := range workers {
			pids = append(pids, worker.Pid)
		}
		slices.Sort(pids[first:])
	}
	return pids
}

// signalMember sends a signal to an allocation's agent and to all below it.
func (j *job) signalMember(allocID string, sig syscall.Signal) {
	j.t.Helper()
	agent := j.agentPid(allocID)
	below := devcluster.Descendants(agent)
	must(j.t, syscall.Kill(agent, sig))
	for _, process := range below {
		_ = syscall.Kill(process.Pid, sig)
	}
}

// waitGone waits until none of these processes is alive.
func (j *job) waitGone(pids ...int) {
	j.t.Helper()
	eventually(j.t, "processes to end", func() error {
		if i := slices.IndexFunc(pids, devcluster.Alive); i >= 0 {
			return fmt.Errorf("%d is alive", pids[i])
		}
		return nil
	})
}
