// Package loop is the logic of a member's loop: it feeds rendezvous.Step, carries out what Step
// decides, and repeats the requests to Consul that fail.
//
// It has no goroutine, clock or socket of its own, so package member and the simulator run the same
// code. Its caller passes on each event, calls [Loop.Advance] after one or more of them, and calls
// it again by the time that it returned.
package loop

import (
	"cmp"
	"log/slog"
	"time"

	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

const firstPause = 200 * time.Millisecond

// longestPause leaves a member half of the third of a lease in which it must answer a roll call, and
// half of the 2 s in which it must put back a record that Consul has lost.
func longestPause(lease time.Duration) time.Duration { return min(lease/6, time.Second) }

// Config is what a Loop is made of.
type Config struct {
	Self  run.Profile
	Slots []run.Slot
	IO    IO
	// NewBackoff returns pauses that begin around first, and are never above longest.
	NewBackoff func(first, longest time.Duration) Backoff
	// Refused reports whether Consul turned a request down for its token.
	Refused func(error) bool
	// Log may be nil.
	Log *slog.Logger
}

// Loop is one member's loop. It is for one goroutine.
type Loop struct {
	id      string
	io      IO
	refused func(error) bool

	state rendezvous.State
	// stale is true when something has changed since the last step. stepAt is when Step asked to run again.
	stale  bool
	stepAt time.Time

	reader  reader
	writer  writer
	job     *run.Job
	leaveBy time.Time

	// These are as of the last step.
	session       string
	presenceFails bool
	coordinating  bool
	cutOff        bool

	decisions   decisionLog
	presenceLog errorLog
}

// New returns a loop that does nothing until Advance.
func New(config Config) *Loop {
	io, log := config.IO, cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	longest := longestPause(config.Self.Policy.Lease)
	l := &Loop{
		id: config.Self.ID, io: io, refused: config.Refused, stale: true,
		state:       rendezvous.NewState(config.Self, config.Slots, io.Now()),
		decisions:   decisionLog{log: log},
		presenceLog: errorLog{log: log, request: "session"},
	}
	l.reader = reader{
		io: io, pauses: config.NewBackoff(firstPause, longest), errors: errorLog{log: log, request: "read"},
		retryAt: io.Now(),
	}
	l.writer = writer{
		io: io, pauses: config.NewBackoff(firstPause, longest), errors: errorLog{log: log, request: "write"},
		reader: &l.reader, evicted: map[string]uint64{},
	}
	return l
}

// Run returns the most advanced run record that the member has seen, or nil. It must not be changed.
func (l *Loop) Run() *run.Run { return l.state.Run() }

// Changed says that the workers, the links or the presence have changed.
func (l *Loop) Changed() { l.stale = true }

// Leave asks the member to stop its workers and end. The earliest deadline stands.
func (l *Loop) Leave(by time.Time) {
	l.leaveBy, l.stale = earliest(l.leaveBy, by), true
}

// SetJob gives Nomad's view of the job, or nil while there is none.
func (l *Loop) SetJob(job *run.Job) {
	if l.coordinating {
		l.job, l.stale = job, true
	}
}

// ReadDone gives the answer to IO.Read. The answer to a read that was replaced is ignored.
func (l *Loop) ReadDone(request Read, snapshot *run.Snapshot, index uint64, err error) {
	if l.reader.done(request, snapshot, index, err) {
		l.stale = true
	}
}

// WriteDone gives the answer to IO.Commit or IO.Evict. A lost check-and-set is no error.
func (l *Loop) WriteDone(err error) {
	l.writer.done(err)
	if err != nil {
		l.stale = true
	}
}

// Advance does what is due. It returns when to call it again, which is zero if only an event can make
// more due. After an exit the Loop must not be used.
func (l *Loop) Advance() (wake time.Time, exit *run.Exit) {
	now := l.io.Now()
	if due(l.reader.retryAt, now) {
		l.reader.restart()
	}
	if l.writer.err != nil && due(l.writer.retryAt, now) {
		// Step decides nothing during an outage, so it must be asked again what to write.
		l.writer.err, l.stale = nil, true
	}
	if l.stale || due(l.stepAt, now) {
		l.stale = false
		exit = l.step()
	}
	if exit != nil {
		return time.Time{}, exit
	}
	writeAt := l.writer.advance(now)
	return earliest(l.stepAt, earliest(l.reader.retryAt, writeAt)), nil
}

func (l *Loop) step() *run.Exit {
	seen := rendezvous.Observed{
		Store: l.reader.snapshot, Workers: l.io.Workers(), Links: l.io.Links(), Job: l.job, LeaveBy: l.leaveBy,
	}
	presenceErr := l.checkPresence()
	if err := cmp.Or(l.reader.err, presenceErr, l.writer.err); err != nil {
		if (l.state.Run() == nil || l.session == "") && l.refused(err) {
			exit := run.Exit{Code: 1, Message: "The member cannot join: " + err.Error()}
			l.decisions.exit(exit)
			return &exit
		}
		seen.Outage = err.Error()
	}

	var do rendezvous.Actions
	l.state, do = rendezvous.Step(l.state, seen, l.io.Now())
	l.stepAt = do.Wake
	l.carryOut(&do)
	l.decisions.step(&seen, &do, l.state.Run())
	return do.Exit
}

// checkPresence reads afresh after trouble with the session, as the read in progress may be waiting on
// a connection that has died.
func (l *Loop) checkPresence() error {
	session, err := l.io.Presence()
	l.presenceLog.note(err)
	if session != l.session || (l.presenceFails && err == nil) {
		l.reader.restart()
	}
	l.session, l.presenceFails = session, err != nil
	return err
}

func (l *Loop) carryOut(do *rendezvous.Actions) {
	if do.Stop != nil {
		l.io.StopWorkers(*do.Stop)
	}
	if do.Start != nil {
		l.io.StartWorkers(do.Start, do.Start.NodeRank(l.id))
	}
	l.io.Publish(do.Publish, do.Status)
	l.io.KeepState(do.Keep)
	for _, event := range do.Events {
		l.io.Notify(event)
	}
	if do.Exit != nil {
		return
	}
	l.writer.want(l.reader.readWith, do.Write, do.Evict)
	l.io.Monitor(do.Listen)
	if do.CutOff != l.cutOff {
		l.cutOff = do.CutOff
		l.io.SetCutOff(do.CutOff)
	}
	if do.Coordinate != l.coordinating {
		l.coordinating, l.job = do.Coordinate, nil
		l.reader.setFull(do.Coordinate)
		l.io.WatchJob(do.Coordinate)
	}
}

// due and earliest take the zero time for never.
func due(at, now time.Time) bool { return !at.IsZero() && !now.Before(at) }

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
