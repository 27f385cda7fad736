// Package hang decides whether workers are making progress, and reads the stack of one that is not.
package hang

import (
	"sync"
	"time"
)

// bulkRate, in bytes a second, tells a checkpoint from a thread that logs metrics.
const bulkRate = 32 << 10

// Limits are the jobspec's hang_timeout and start_timeout.
type Limits struct{ Hang, Start time.Duration }

// Interval is how often to look at the workers.
func (l Limits) Interval() time.Duration {
	return min(max(l.Hang/8, 20*time.Millisecond), 10*time.Second)
}

// Progress holds the signs of life of one worker. It has no clock.
type Progress struct {
	limits  Limits
	started time.Time

	mu                                sync.Mutex
	output, heartbeat, fileIO, bulkIO time.Time
	loop                              loopDetector
}

// NewProgress begins at the start of a worker.
func NewProgress(limits Limits, started time.Time) *Progress {
	return &Progress{limits: limits, started: started}
}

// Printed records whole lines of output.
func (p *Progress) Printed(lines []byte, at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.output = at
	p.loop.observe(lines)
}

// Touched records a change to the heartbeat file. From then on output is no longer progress.
func (p *Progress) Touched(at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.heartbeat = at
}

// Moved records the file I/O of the interval that ends at the given time.
func (p *Progress) Moved(bytes int64, at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if bytes > 0 {
		p.fileIO = at
	}
	// The kernel counts whole pages, however little was written to them.
	if float64(bytes) >= max(bulkRate*p.limits.Interval().Seconds(), 16<<10) {
		p.bulkIO = at
	}
}

// Silent says whether file I/O is worth measuring: no cheaper sign of life has come for a while.
func (p *Progress) Silent(now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	sign := p.heartbeat
	if sign.IsZero() {
		sign = latest(p.started, p.output)
	}
	return now.Sub(sign) >= p.limits.Hang/4
}

// Last returns the time of the last progress.
func (p *Progress) Last() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.last()
}

func (p *Progress) last() time.Time {
	if !p.heartbeat.IsZero() {
		return latest(p.heartbeat, p.bulkIO)
	}
	return latest(p.started, latest(p.output, p.fileIO))
}

// Verdict is what a member reports of its workers. The fields are those of run.Workers.
type Verdict struct{ Quiet, Starting, Stalled, Saving bool }

// Judge looks at the workers that are still running.
func Judge(workers []*Progress, now time.Time) Verdict {
	verdict := Verdict{Quiet: true, Starting: true}
	for _, p := range workers {
		p.mu.Lock()
		idle, hasHeartbeat := now.Sub(p.last()) >= p.limits.Hang, !p.heartbeat.IsZero()
		underway := hasHeartbeat || p.loop.found || now.Sub(p.started) >= p.limits.Start
		verdict.Quiet = verdict.Quiet && idle
		verdict.Starting = verdict.Starting && idle && !underway
		verdict.Stalled = verdict.Stalled || idle && hasHeartbeat
		// This outlasts the I/O, so that the peers who waited have time to show progress again.
		verdict.Saving = verdict.Saving || now.Sub(p.bulkIO) < p.limits.Hang
		p.mu.Unlock()
	}
	return verdict
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
