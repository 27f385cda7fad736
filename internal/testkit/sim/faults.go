package sim

import (
	"fmt"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// Condition is a set of things that are wrong with a machine until it heals.
type Condition int

// The conditions.
const (
	// Frozen stops the whole machine, and AgentFrozen only the agent.
	Frozen Condition = 1 << iota
	AgentFrozen
	// NoConsul cuts it off from Consul, and NoPeers from the machines that do not have NoPeers.
	NoConsul
	NoPeers
	// Slow delays its requests to Consul by seconds, and loses some replies.
	Slow
	// KeepsSession limits NoConsul to the servers. Gossip through its peers then keeps its session alive.
	KeepsSession
)

type machine struct {
	name       string
	skew       time.Duration
	conditions Condition
	dead       bool
}

func (m *machine) has(conditions Condition) bool { return m.conditions&conditions != 0 }

// Member is a running agent, to do things to.
type Member struct{ a *agent }

// Member finds a running agent by its id.
func (w *World) Member(id string) (Member, error) {
	if a := w.truth.agents[id]; a != nil && !a.gone {
		return Member{a}, nil
	}
	return Member{}, fmt.Errorf("no member %q is running", id)
}

// SetConditions sets what is wrong with the member's machine. Zero heals it.
func (m Member) SetConditions(conditions Condition) {
	m.a.w.noteFault()
	if conditions&(Frozen|AgentFrozen) != 0 || conditions == NoConsul|NoPeers {
		m.a.w.expectLoss(m.a)
	}
	m.a.conditions = conditions
	m.a.task.setFrozen(m.a.has(Frozen | AgentFrozen))
	m.a.w.conditionsChanged()
}

// Crash makes a worker exit with an error of its own.
func (m Member) Crash(code int) {
	if p := m.a.pool; p.healthy() {
		p.crash(code)
	}
}

// Hang makes a worker stop making progress.
func (m Member) Hang() {
	if p := m.a.pool; p.healthy() && p.generation.training() {
		p.hang()
	}
}

func (p *pool) healthy() bool {
	return p.running() && !p.frozen && !p.stopping && !p.hung && p.exitCode == 0 && p.agent.workerState.Failure == nil
}

// Show changes what the member's workers look like to their agent, such as quiet.
func (m Member) Show(change func(*run.Workers)) {
	if p := m.a.pool; p.running() {
		p.generation.stalled = true
		p.update(change)
	}
}

// Kill is kill -9 of the agent. Its driver then withdraws it from Consul, if it can.
func (m Member) Kill() {
	m.a.w.noteFault()
	a := m.a
	a.w.expectLoss(a)
	a.end(137)
	a.w.after(a.w.between(50*ms, 5*time.Second), func() {
		if a.online() {
			a.w.store.Withdraw(a.self.ID, false)
			a.w.stored()
		}
	})
}

// PowerOff ends the member's machine without closing any connection.
func (m Member) PowerOff() {
	m.a.w.noteFault()
	m.a.w.expectLoss(m.a)
	m.a.dead = true
	m.a.end(137)
}

// Drain has Nomad stop the member's allocation and place another.
func (m Member) Drain() {
	m.a.w.stopAlloc(m.a.alloc)
	m.a.w.schedule()
}

// Expire ends the member's session.
func (m Member) Expire() {
	m.a.w.noteFault()
	if !m.a.w.consulDown {
		m.a.expire()
	}
}

// Finish ends the script, if a whole generation is training.
func (w *World) Finish() bool {
	training := w.truth.latest.training()
	if training {
		w.truth.latest.finish()
	}
	return training
}

// StopConsul begins an outage.
func (w *World) StopConsul() {
	w.noteFault()
	w.consulDown = true
	w.conditionsChanged()
}

// StartConsul ends an outage.
func (w *World) StartConsul(keepSessions bool) {
	w.noteFault()
	w.consulDown = false
	for _, a := range w.agents {
		if !keepSessions {
			w.store.Expire(a.self.ID)
		}
	}
	w.stored()
	w.conditionsChanged()
}

// WipeConsul begins an outage in which Consul loses all its data.
func (w *World) WipeConsul() {
	w.noteRecordLost()
	w.store.Wipe()
	w.states = nil
	w.StopConsul()
}

// DamageRecord overwrites the run record with garbage, or with a later release's format.
func (w *World) DamageRecord(newer bool) {
	w.noteFault()
	w.noteRecordLost()
	if newer {
		w.store.Damage("a later release wrote it", true)
	} else {
		w.store.Damage("it is not JSON", false)
	}
	w.stored()
	w.noteReachability()
}

// EditNP writes an np key as an operator would.
func (w *World) EditNP(key, text string) {
	if np, err := run.ParseNP(text); err == nil {
		w.truth.edits = append(w.truth.edits, np)
	}
	w.truth.lastResize = w.now
	w.store.SetNP(key, text)
	w.stored()
}

// NPKey returns the text of an np key.
func (w *World) NPKey(key string) string { return w.store.Read(true).NP[key].Value }
