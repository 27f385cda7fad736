// Package cause works out, from what a worker printed, why it ended and whether it is to blame.
package cause

import (
	"bytes"
	"strings"
	"sync"
	"time"
)

const (
	// tailBytes holds the C++ stack that follows a fatal message from NCCL or gloo.
	tailBytes = 16 << 10
	// A traceback explains an exit that comes this soon after it, whatever was printed in between.
	explainsFor = 30 * time.Second
	// recent is how long after its traceback a worker may still be exiting because of it.
	recent = 5 * time.Second
	// fewLines may follow a traceback without showing that the worker carried on.
	fewLines = 3
)

// Evidence is what a worker's output says of its end.
type Evidence struct {
	Summary string
	Detail  string
	Symptom bool
	// At is when the traceback began to print. It is zero without one.
	At time.Time
}

// Transcript keeps the end of a worker's output and its last Python traceback.
type Transcript struct {
	mu       sync.Mutex
	tail     []byte
	scanners [2]scanner
	last     *traceback
}

// Observe takes whole lines of stream 0 or 1.
func (t *Transcript) Observe(stream int, lines []byte, at time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.tail) > 2*tailBytes {
		t.tail = t.tail[:copy(t.tail, t.tail[len(t.tail)-tailBytes:])]
	}
	t.tail = append(t.tail, lines[max(0, len(lines)-tailBytes):]...)

	s := &t.scanners[stream]
	if !s.inside(at) && !bytes.Contains(lines, []byte(tracebackHeader)) {
		s.previous = lastLine(string(lines[max(0, len(lines)-maxLineKept):]))
		if t.last != nil {
			t.last.linesAfter += bytes.Count(lines, []byte{'\n'})
		}
		return
	}
	for line := range bytes.Lines(lines) {
		taken := s.scan(strings.TrimSuffix(string(line), "\n"), at)
		if taken && s.current.replaces(t.last) {
			t.last = s.current
		} else if !taken && t.last != nil {
			t.last.linesAfter++
		}
	}
}

// Ending is how a worker ended, as far as it bears on reading its output.
type Ending int

// The endings.
const (
	// Exited is an exit code.
	Exited Ending = iota
	// Aborted is SIGABRT, which is how C++ code ends on an uncaught error.
	Aborted
	// Killed is any other signal.
	Killed
)

// Explain returns the evidence about a worker that ended at the given time.
func (t *Transcript) Explain(ending Ending, at time.Time) Evidence {
	t.mu.Lock()
	defer t.mu.Unlock()
	if tb := t.last; tb != nil {
		age, final := at.Sub(tb.ended), tb.linesAfter <= fewLines
		if ending == Exited && (final || age < explainsFor) ||
			ending == Aborted && age < recent || final && age < recent {
			evidence := tb.evidence()
			// Losing a peer does not get a process killed.
			evidence.Symptom = evidence.Symptom && ending != Killed
			return evidence
		}
	}
	tail := strings.TrimSpace(string(t.tail))
	evidence := Evidence{Summary: Summary(lastLine(tail)), Detail: Detail(tail)}
	switch ending {
	case Exited:
		evidence.Symptom = IsSymptom(lastLines(tail, fewLines))
	case Aborted:
		if line := fatalLine(tail); line != "" {
			evidence.Summary, evidence.Symptom = Summary(line), IsSymptom(line)
		}
	case Killed:
		// The signal came from outside, so the line must not read as the reason.
		if evidence.Summary != "" {
			evidence.Summary = Summary("its last line was: " + evidence.Summary)
		}
	}
	return evidence
}

// RecentError returns the error of a worker that has just printed a traceback that is no symptom.
func (t *Transcript) RecentError(now time.Time) (Evidence, bool) { return t.ownError(now.Add(-recent)) }

// FinalError returns the error of a worker whose output ends in a traceback that is no symptom.
func (t *Transcript) FinalError() (Evidence, bool) { return t.ownError(time.Time{}) }

func (t *Transcript) ownError(since time.Time) (Evidence, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tb := t.last
	if tb == nil || tb.ended.Before(since) || tb.linesAfter > fewLines || tb.symptom() || tb.interrupted() {
		return Evidence{}, false
	}
	return tb.evidence(), true
}

// Tail returns the last lines of output.
func (t *Transcript) Tail() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.tail)
}
