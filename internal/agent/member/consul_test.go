package member

import (
	"errors"
	"strings"
	"testing"
	"time"

	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/core/run"
)

var errDown = errors.New("connection refused")

func (r *rig) failAllRequests(err error) {
	c := r.consul
	c.edit(func() { c.readErr, c.writeErr, c.presenceErr = err, err, err })
}

func TestALostSessionCostsNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		a, b := r.train()
		r.consul.edit(func() {
			r.consul.keys.Expire("a")
			r.consul.keys.Expire("b")
		})
		r.pass(time.Minute)
		r.wantStarts(a, 1)
		r.wantStarts(b, 1)
		if !r.consul.snapshot().Held {
			r.Error("nobody holds the run")
		}
		b.workers.fail()
		r.pass(a.Self.Policy.FailureGrace)
		r.wantStarts(a, 1, 2)
	})
}

func TestWorkersGoOnThroughAnOutageAndAFailureWaitsForItsEnd(t *testing.T) {
	withRig(t, func(r *rig) {
		a, b := r.train()
		r.failAllRequests(errDown)
		r.pass(time.Minute)
		b.workers.fail()
		r.pass(time.Minute)
		r.wantStarts(a, 1)
		if !r.network.state("a").cutOff {
			r.Error("the peers are not told that the member cannot use Consul")
		}

		r.failAllRequests(nil)
		r.pass(lease/6 + a.Self.Policy.FailureGrace)
		r.wantStarts(a, 1, 2)
		r.wantStarts(b, 1, 2)
		if r.network.state("a").cutOff {
			r.Error("the peers are still told that the member cannot use Consul")
		}
		r.wantOnce(&a.events, "Consul is back")
		for _, request := range []string{"request=read", "request=session"} {
			r.wantOnce(&a.log, "failed", request, errDown.Error())
			r.wantOnce(&a.log, "work again", request)
		}
	})
}

func TestFailedReadsBackOff(t *testing.T) {
	withRig(t, func(r *rig) {
		r.train()
		// The second outage starts with short pauses again.
		for range 2 {
			began := time.Now()
			r.consul.edit(func() { r.consul.readErr, r.consul.requests = errDown, nil })
			r.pass(time.Minute)
			r.wantBackoff(append([]time.Time{began}, r.consul.times("b", "read run")...))
			r.consul.edit(func() { r.consul.readErr = nil })
			r.pass(time.Minute)
		}
	})
}

func TestFailedWritesBackOff(t *testing.T) {
	withRig(t, func(r *rig) {
		a, b := r.train()
		r.consul.edit(func() { r.consul.writeErr = errDown })
		b.workers.fail()
		r.pass(time.Minute)
		r.wantBackoff(r.consul.times("a", "commit"))

		r.consul.edit(func() { r.consul.writeErr = nil })
		r.pass(lease/6 + a.Self.Policy.FailureGrace)
		r.wantStarts(a, 1, 2)
		r.wantOnce(&a.log, "failed", "request=write")
	})
}

func TestAFailedEvictionIsRepeated(t *testing.T) {
	withRig(t, func(r *rig) {
		r.train()
		spare := r.start(r.newMember("c"))
		r.consul.edit(func() { r.consul.writeErr = errDown })
		spare.kill()
		r.pass(lease)
		r.consul.edit(func() { r.consul.writeErr = nil })
		r.pass(lease / 6)
		tries, members := len(r.consul.times("a", "evict")), len(r.consul.snapshot().Members)
		if tries < 3 || members != 2 {
			r.Errorf("%d members have a key after %d tries", members, tries)
		}
	})
}

func TestALostCheckAndSetIsDecidedAgain(t *testing.T) {
	withRig(t, func(r *rig) {
		a, b := r.train()
		keys := &r.consul.keys
		r.consul.edit(func() {
			r.consul.beforeCommit = func() {
				changed := *keys.Read(false).Run
				changed.Roll = 7
				keys.Commit("a", keys.Session("a"), run.Write{Run: &changed, Index: keys.Read(false).Index})
			}
		})
		b.workers.fail()
		r.pass(a.Self.Policy.FailureGrace)
		r.wantStarts(a, 1, 2)
		record, lost := r.consul.snapshot().Run, len(r.consul.times("a", "lost commit"))
		if lost != 1 || record.Restarts != 1 || record.Roll != 7 {
			r.Errorf("%d commits were lost, and the run is %+v", lost, record)
		}
	})
}

func TestAWriteThatNoReadShowsLeadsToAFreshRead(t *testing.T) {
	withRig(t, func(r *rig) {
		a, b := r.train()
		r.consul.edit(func() { r.consul.beforeCommit = func() { r.consul.deadReads["a"]++ } })
		b.workers.fail()
		r.pass(lease/6 + a.Self.Policy.FailureGrace)
		r.wantStarts(a, 1, 2)
		if restarts := r.consul.snapshot().Run.Restarts; restarts != 1 {
			r.Errorf("the failure cost %d restarts", restarts)
		}
	})
}

func TestADeadReadIsGivenUpWhenTheSessionRecovers(t *testing.T) {
	withRig(t, func(r *rig) {
		a, b := r.train()
		r.consul.edit(func() { r.consul.deadReads["b"], r.consul.presenceErr = 1, errDown })
		r.pass(time.Second)
		b.workers.fail()
		r.consul.edit(func() { r.consul.presenceErr = nil })
		r.pass(a.Self.Policy.FailureGrace)
		r.wantStarts(b, 1, 2)
	})
}

func TestARefusedTokenEndsOnlyAMemberThatHasNotJoined(t *testing.T) {
	withRig(t, func(r *rig) {
		a, _ := r.train()
		r.failAllRequests(client.ErrRefused)
		late := r.start(r.newMember("c"))
		if exit := r.wantExit(late); exit.Code == 0 || !strings.Contains(exit.Message, "cannot join") {
			r.Errorf("the newcomer ended with %+v", exit)
		}
		r.wantOnce(&late.log, "Exiting", "cannot join")
		r.pass(time.Minute)
		r.wantStarts(a, 1)
		if len(a.exit) > 0 {
			r.Errorf("a member that was training ended with %+v", <-a.exit)
		}
	})
}
