package member

import (
	"errors"
	"strings"
	"testing"
	"time"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/run"
)

func TestMembersJoinAndOnlyTheCoordinatorWatchesEverything(t *testing.T) {
	withRig(t, func(r *rig) {
		a, b := r.train()
		for nodeRank, m := range []*testMember{a, b} {
			status, record := m.Status()
			if status.Activity != run.Training || status.NodeRank != nodeRank ||
				record.Generation.Seats[nodeRank].Beacon == "" {
				r.Errorf("%s is %+v in %+v", m.Self.ID, status, record.Generation)
			}
			r.wantOnce(&m.events, "Generation 1")
			r.wantOnce(&m.log, "Starting workers", "generation=1", "the run started")
		}
		r.wantOnce(&a.log, "Writing the run", "a new run begins")
		r.wantOnce(&a.log, "Became the coordinator")

		r.consul.edit(func() { r.consul.keys.SetNP("np-unused", "1") })
		r.pass(0)
		if reads := len(r.consul.times("a", "read all")); reads != 1 || a.jobWatches.Load() != 1 {
			r.Errorf("the coordinator read %d times after a change, and has %d watches of Nomad",
				reads, a.jobWatches.Load())
		}
		reads := len(r.consul.times("b", "read all")) + len(r.consul.times("b", "read run"))
		if reads > 0 || b.jobWatches.Load() > 0 {
			r.Errorf("the other member read %d times, and has %d watches of Nomad", reads, b.jobWatches.Load())
		}
	})
}

func TestAnIdleMemberLogsAndAsksNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		a, _ := r.train()
		logged := len(a.log.with())
		for range 10 {
			// Each of these makes the members step.
			r.network.edit(func() {})
			r.pass(time.Hour)
		}
		if lines := a.log.with()[logged:]; len(lines) > 0 || len(r.consul.requests) > 0 {
			r.Errorf("it logged %q, and the requests were %v", lines, r.consul.requests)
		}
	})
}

func TestAFailureRestartsAllWorkersWithoutAPause(t *testing.T) {
	withRig(t, func(r *rig) {
		a, b := r.train()
		b.workers.fail()
		// The only wait is for a's workers, which take all of failure_grace.
		r.pass(a.Self.Policy.FailureGrace)
		r.wantStarts(a, 1, 2)
		r.wantStarts(b, 1, 2)
		if record := r.consul.snapshot().Run; record.Restarts != 1 || record.LastFailure.Member != "b" {
			r.Errorf("the run has %d restarts, after: %v", record.Restarts, record.LastFailure)
		}
		r.wantOnce(&a.log, "Writing the run", "phase=forming", "cause=failure", "a worker failed")
		r.wantOnce(&a.log, "Stopping workers", "grace=1s", "a worker failed")
		r.wantOnce(&b.log, "Publishing own record", "ready_for=2", "ValueError")
		r.wantOnce(&b.log, "Starting workers", "generation=2", "on b exited 1")
	})
}

func TestASurvivorReplacesAKilledCoordinator(t *testing.T) {
	withRig(t, func(r *rig) {
		a, b := r.train()
		a.kill()
		r.pass(time.Minute)
		r.wantStarts(b, 1, 2)
		keys := r.consul.snapshot()
		if keys.Run.Restarts != 0 || len(keys.Members) != 1 || len(r.consul.times("b", "evict")) != 1 {
			r.Errorf("%d restarts and %d members, after the requests %v",
				keys.Run.Restarts, len(keys.Members), r.consul.requests)
		}
		r.wantOnce(&b.log, "Writing the run", "coordinator a refuses connections")
		r.wantOnce(&b.log, "Evicting a member", "member=a")
	})
}

func TestADeposedCoordinatorStopsWatchingEverything(t *testing.T) {
	withRig(t, func(r *rig) {
		a, b := r.train()
		r.consul.edit(func() {
			stored := r.consul.keys.Read(false)
			taken := *stored.Run
			taken.Coordinator = b.Self.Contact()
			write := run.Write{Run: &taken, Index: stored.Index, Seize: true}
			r.consul.keys.Commit("b", r.consul.keys.Session("b"), write)
		})
		r.pass(time.Minute)
		if a.jobWatches.Load() != 0 || b.jobWatches.Load() != 1 || len(r.consul.times("a", "read run")) == 0 {
			r.Errorf("a has %d watches of Nomad and b %d, after the requests %v",
				a.jobWatches.Load(), b.jobWatches.Load(), r.consul.requests)
		}
		r.wantOnce(&a.log, "No longer the coordinator", "coordinator=b")
	})
}

func TestTheEarliestDeadlineToLeaveStands(t *testing.T) {
	withRig(t, func(r *rig) {
		_, b := r.train()
		for _, within := range []time.Duration{20 * time.Second, 5 * time.Second, time.Minute} {
			b.Leave(time.Now().Add(within))
		}
		r.pass(4 * time.Second)
		r.wantStarts(b, 1)
		r.pass(time.Second)
		r.wantExit(b)
		r.wantOnce(&b.log, "Stopping workers", "Nomad is stopping this task")
	})
}

func TestAMemberThatWasAskedToLeaveBeforeItRanStartsNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.newMember("a")
		a.Leave(time.Now().Add(time.Minute))
		r.wantExit(r.start(a))
		if keys := r.consul.snapshot(); keys.Run != nil || len(keys.Members) > 0 || len(a.workers.started()) > 0 {
			r.Errorf("it left %+v behind, and started %v", keys, a.workers.started())
		}
	})
}

func TestMembersExitAndWithdrawWhenAllWorkersHaveSucceeded(t *testing.T) {
	withRig(t, func(r *rig) {
		a, b := r.train()
		a.workers.end(run.Workers{Succeeded: true})
		b.workers.end(run.Workers{Succeeded: true})
		r.pass(0)
		for _, m := range []*testMember{a, b} {
			if exit := r.wantExit(m); exit.Code != 0 || !r.network.state(m.Self.ID).closed || m.jobWatches.Load() != 0 {
				r.Errorf("%s ended with %+v, or left its beacon or its watch of Nomad open", m.Self.ID, exit)
			}
			r.wantOnce(&m.log, "Exiting", "code=0", "The run succeeded")
		}
		if keys := r.consul.snapshot(); keys.Run.Phase != run.Succeeded || keys.Held || len(keys.Members) > 0 {
			r.Errorf("Consul holds %+v", keys)
		}
	})
}

func TestAKilledMemberDoesNotWithdraw(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.start(r.newMember("a"))
		a.kill()
		r.pass(time.Minute)
		if exit := r.wantExit(a); exit.Code == 0 || len(r.consul.snapshot().Members) != 1 {
			r.Errorf("it ended with %+v, and Consul holds %+v", exit, r.consul.snapshot())
		}
	})
}

func TestAMemberThatCannotListenFails(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.newMember("a")
		a.OpenPeers = func(run.Profile, wake.Signal) (Peers, error) { return nil, errors.New("no port") }
		if exit := r.wantExit(r.start(a)); exit.Code == 0 || !strings.Contains(exit.Message, "no port") {
			r.Errorf("it ended with %+v", exit)
		}
	})
}
