package agent

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/agent/state"
	"nomad-driver-elastic/internal/agent/worker"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/run"
)

const (
	// Each report of progress is a write to Consul's log, so a large run gets fewer from each member.
	progressPause, progressPausePerMember = time.Second, 20 * time.Millisecond
	maxProgressRunes                      = 120
)

// stage is a member's workers from the start: it stands in for the pool while the task is being
// prepared, and passes everything on to it afterwards.
type stage struct {
	self   *run.Profile
	alone  bool
	notify func(event string)
	// keeper is nil for a task that keeps no training state.
	keeper *state.Keeper
	// changed is the pool's too. runChanged is raised with each new record.
	changed, runChanged wake.Signal

	mu          sync.Mutex
	pool        *worker.Pool
	preparing   run.Preparing
	reportedAt  time.Time
	pins        map[string]string
	failure     string
	interrupted string
	record      *run.Run
}

// newStage takes whether the member has no run to agree with.
func newStage(self *run.Profile, alone bool, notify func(string)) *stage {
	return &stage{
		self: self, alone: alone, notify: notify, changed: wake.New(), runChanged: wake.New(),
		preparing: run.Preparing{Step: "starting"},
	}
}

// ready returns nil while the task is being prepared.
func (s *stage) ready() *worker.Pool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pool
}

func (s *stage) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	s.changed.Raise()
}

func (s *stage) finish(pool *worker.Pool, err error) {
	s.change(func() {
		if s.pool = pool; err != nil {
			s.failure = "The task could not be prepared: " + err.Error()
		} else if s.interrupted != "" {
			pool.Interrupt(s.interrupted)
		}
	})
}

func (s *stage) State() run.Workers {
	s.mu.Lock()
	defer s.mu.Unlock()
	workers := run.Workers{Preparing: s.preparing, Broken: s.failure, Interrupted: s.interrupted}
	if s.pool != nil {
		workers = s.pool.State()
	}
	// Read last, so that it is final if the workers have ended.
	if s.keeper != nil {
		workers.State = s.keeper.Holdings()
	}
	workers.Pins = s.pins
	return workers
}

func (s *stage) Changed() <-chan struct{} { return s.changed }

// Start and Stop are never called for a member that is preparing.
func (s *stage) Start(generation run.Generation, nodeRank int) { s.ready().Start(generation, nodeRank) }
func (s *stage) Stop(order run.Stop)                           { s.ready().Stop(order) }

func (s *stage) Signal(signal syscall.Signal) {
	if pool := s.ready(); pool != nil {
		pool.Signal(signal)
	}
}

func (s *stage) Interrupt(signal string) {
	s.change(func() {
		if s.interrupted = signal; s.pool != nil {
			s.pool.Interrupt(signal)
		}
	})
}

// sawRun takes the run as the member knows it.
func (s *stage) sawRun(record *run.Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record = record
	s.runChanged.Raise()
	if s.keeper != nil {
		s.keeper.SawRun(record)
	}
}

func (s *stage) keepState(keep run.Keep) {
	if s.keeper != nil {
		s.keeper.Keep(keep)
	}
}

func (s *stage) Notify(event string) { s.notify(event) }

func (s *stage) Progress(step, detail string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pause := progressPause
	if s.record != nil {
		for _, slot := range s.record.Slots {
			pause += time.Duration(slot.Count) * progressPausePerMember
		}
	}
	if step != s.preparing.Step {
		slog.Info("Preparing", "step", step)
	} else if time.Since(s.reportedAt) < pause {
		return
	}
	s.preparing, s.reportedAt = run.Preparing{Step: step, Detail: fmt.Sprintf("%.*s", maxProgressRunes, detail)}, time.Now()
	s.changed.Raise()
}

func (s *stage) Pin(ctx context.Context, key string, resolve func() (string, error)) (string, error) {
	if s.alone {
		return resolve()
	}
	for proposed := false; ; {
		s.mu.Lock()
		pins, own := s.record.PinsFor(s.self)
		s.mu.Unlock()
		switch {
		case pins[key] != "":
			s.use(key, pins[key])
			return pins[key], nil
		case own && !proposed:
			value, err := resolve()
			if err != nil {
				return "", err
			}
			s.use(key, value)
			proposed = true
		case !s.runChanged.Wait(ctx):
			return "", ctx.Err()
		}
	}
}

func (s *stage) use(key, value string) {
	s.change(func() {
		// A state that was handed out must not change.
		pins := map[string]string{}
		maps.Copy(pins, s.pins)
		pins[key] = value
		s.pins = pins
	})
}
