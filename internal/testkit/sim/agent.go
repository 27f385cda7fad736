package sim

import (
	"time"

	"nomad-driver-elastic/internal/agent/member/loop"
	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

// agent is one start of a task. It runs the real loop, and is that loop's IO.
type agent struct {
	process
	*alloc
	self      run.Profile
	startedAt time.Duration
	// old is true for a member of a release that had no features.
	old  bool
	loop *loop.Loop
	// alarm is the earliest wake-up that is scheduled, or 0.
	alarm time.Duration

	client   client
	presence presence
	status   run.Status

	links      []*link
	linkStates map[string]rendezvous.Link
	saysCutOff bool

	pool        *pool
	workerState run.Workers
	// image is the digest that it pulls.
	image  string
	keeper keeper

	watchingJob, readingNomad bool
	askedToLeave              bool

	// The rest is part of the truth. shown is the most advanced record that a read has given it.
	shown *run.Run
	reachability
}

func (a *agent) newLoop() *loop.Loop {
	return loop.New(loop.Config{
		Self: a.self, Slots: a.w.nomad.slots(), IO: a, Log: a.w.logger(a.self.ID),
		Refused: func(error) bool { return false },
		NewBackoff: func(first, longest time.Duration) loop.Backoff {
			return &backoff{clock: &a.w.clock, first: first, longest: longest}
		},
	})
}

func (a *agent) Now() time.Time { return epoch.Add(a.w.now + a.skew) }

func (a *agent) Notify(event string) { a.w.logEvent(a, event) }

// changed tells the loop that its workers, links or presence have changed.
func (a *agent) changed() {
	a.loop.Changed()
	a.advance()
}

func (a *agent) advance() {
	wake, exit := a.loop.Advance()
	if exit != nil {
		a.exit(*exit)
	} else if !wake.IsZero() {
		a.setAlarm(wake.Sub(a.Now()))
	}
}

// setAlarm leaves an earlier alarm standing, as a needless Advance must do no harm.
func (a *agent) setAlarm(wait time.Duration) {
	at := a.w.now + wait
	if a.alarm != 0 && a.alarm <= at {
		return
	}
	a.alarm = at
	a.after(wait, func() {
		if a.alarm == at {
			a.alarm = 0
			a.advance()
		}
	})
}

func (a *agent) exit(exit run.Exit) {
	a.w.logStory("%s exits %d%s", a.self.ID, exit.Code, prefixed(": ", exit.Message))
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
	a.pool.vanish()
	a.w.conditionsChanged()
	a.w.taskEnded(a, code)
}

// backoff stands in for retry.Backoff, whose jitter no seed can fix. It favours the longest pauses that
// are allowed, as those are the ones that could break a guarantee.
type backoff struct {
	clock                 *clock
	first, longest, pause time.Duration
}

func (b *backoff) Next() time.Duration {
	b.pause = min(max(2*b.pause, b.first), b.longest)
	return b.pause - b.clock.between(0, 2*b.pause/3)
}

func (b *backoff) Reset() { b.pause = 0 }
