package sim

import (
	"time"

	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

// process is something that can be frozen, and then catches up in any order.
type process struct {
	w       *World
	gone    bool
	frozen  bool
	backlog []func()
}

func (p *process) after(d time.Duration, do func()) {
	p.w.after(d, func() {
		switch {
		case p.gone:
		case p.frozen:
			p.backlog = append(p.backlog, do)
		default:
			do()
		}
	})
}

func (p *process) frozenIf(frozen bool) {
	if p.frozen = frozen; !frozen {
		for _, do := range p.backlog {
			p.after(p.w.between(0, 5*ms), do)
		}
		p.backlog = nil
	}
}

// agent is one start of a task. It mirrors member.Member.
type agent struct {
	process
	*alloc
	self  run.Profile
	born  time.Duration
	state rendezvous.State
	seen  rendezvous.Observed
	do    rendezvous.Actions
	// alarm is the earliest wake-up that is on the agenda, or 0.
	alarm time.Duration

	readingNomad bool

	client client
	lines  []*line
	crew   *crew
	// reachability is part of the ground truth.
	reachability
}

func (a *agent) clock() time.Time { return epoch.Add(a.w.now + a.skew) }

func (a *agent) step() {
	w := a.w
	w.steps++
	a.seen.Outage = a.client.outage()
	wasCoordinating, wasCutOff := a.do.Coordinate, a.do.CutOff
	a.state, a.do = rendezvous.Step(a.state, a.seen, a.clock())
	do := &a.do

	if do.Stop != nil {
		a.crew.stop(*do.Stop)
	}
	if do.Start != nil {
		a.startWorkers(do.Start)
	}
	for _, event := range do.Events {
		w.tellEvent(a, event)
	}
	if do.Exit != nil {
		a.exit(*do.Exit)
		return
	}
	a.write()
	a.publish()
	a.listen(do.Listen)
	if do.CutOff != wasCutOff {
		w.noteReachability()
		for _, other := range w.live() {
			other.rehear()
		}
	}
	if do.Coordinate != wasCoordinating {
		a.read()
		a.seen.Job = nil
		a.readNomad()
	}
	a.setAlarm()
}

// setAlarm leaves an earlier alarm standing, as a needless step must do no harm.
func (a *agent) setAlarm() {
	if a.do.Wake.IsZero() {
		return
	}
	wait := a.do.Wake.Sub(a.clock())
	if at := a.w.now + wait; a.alarm == 0 || at < a.alarm {
		a.alarm = at
		a.after(wait, func() {
			if a.alarm == at {
				if a.alarm = 0; !a.do.Wake.IsZero() && a.clock().Before(a.do.Wake) {
					a.setAlarm()
				} else if !a.do.Wake.IsZero() {
					a.step()
				}
			}
		})
	}
}

func (a *agent) exit(exit run.Exit) {
	a.w.tell("%s exits %d%s", a.self.ID, exit.Code, prefixed(": ", exit.Message))
	a.w.checkExit(a, exit)
	if a.online() {
		a.w.store.Withdraw(a.self.ID, exit.KeepRecord)
		a.w.stored()
	}
	a.end(exit.Code)
}

// end is the end of the agent's process, which its workers do not outlive.
func (a *agent) end(code int) {
	a.gone = true
	a.crew.vanish()
	a.w.conditionsChanged()
	a.w.taskEnded(a, code)
}
