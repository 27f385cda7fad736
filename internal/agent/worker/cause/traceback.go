package cause

import (
	"regexp"
	"strings"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

const (
	tracebackHeader = "Traceback (most recent call last)"
	// Python prints a traceback in one go, so a pause of this length ends it.
	tracebackPause = time.Second
	// messageLines bounds an exception's message, as nothing marks its end.
	messageLines = 30
	maxLineKept  = 1000
)

// decoration is what PyTorch, and Python for exception groups, put before each line of a traceback.
var decoration = regexp.MustCompile(`^(\[rank\d+\]:( |$))?( +[|+]( |$))?`)

// A traceback is one exception, with those that it was raised from.
type traceback struct {
	began, ended time.Time
	text         string
	// root is the first exception of the chain and final is the last, each with its message.
	root, final exception
	// ignored marks an error in a finaliser, which Python prints and then passes over.
	ignored bool
	// background marks an error in another thread, or in a child that multiprocessing started.
	background bool
	linesAfter int
}

// An exception is the line "Type: message", and the lines that may continue the message.
type exception struct{ head, more string }

func (e exception) symptom() bool {
	if IsSymptom(e.head) {
		return true
	}
	// Further lines may be unrelated output. They count only where the first is known to be a
	// mere heading: in a framework's own exception types, and in Paddle's "(External) ...".
	kind, message, _ := strings.Cut(e.head, ":")
	message = strings.TrimSpace(message)
	heading := strings.Contains(kind, ".") || strings.HasPrefix(message, "(") || message == "" && kind != e.head
	return heading && IsSymptom(e.more)
}

// symptom goes by the root: after losing a peer the clean-up often fails too, and the reverse.
func (t *traceback) symptom() bool { return t.root.symptom() }

// interrupted is true for the exceptions that a stop signal raises.
func (t *traceback) interrupted() bool {
	return strings.HasPrefix(t.root.head, "KeyboardInterrupt") || strings.Contains(t.root.head, "SignalException")
}

// replaces says whether t explains more than the traceback before it.
func (t *traceback) replaces(earlier *traceback) bool {
	switch {
	case earlier == nil || earlier == t:
		return !t.ignored
	case t.ignored || t.final.head == "":
		return false
	}
	// The children of a worker that raised lose their connection to it, and say so.
	return !t.background || !t.symptom() || t.began.Sub(earlier.ended) > recent
}

func (t *traceback) evidence() Evidence {
	shown := t.final
	if shown.symptom() && !t.root.symptom() {
		shown = t.root
	}
	summary := strings.TrimSpace(shown.head)
	if strings.HasSuffix(summary, ":") {
		summary += " " + lastLine(shown.more)
	}
	return Evidence{Summary: Summary(summary), Detail: Detail(t.text), Symptom: t.symptom(), At: t.began}
}

func (t *traceback) add(line string, at time.Time) {
	t.text += line + "\n"
	if len(t.text) > 4*run.MaxDetail {
		t.text = t.text[len(t.text)-2*run.MaxDetail:]
	}
	t.ended = at
}

type scanState int

const (
	outside scanState = iota
	inFrames
	inMessage
	// betweenLinks follows the sentence that joins two exceptions of a chain.
	betweenLinks
)

// A scanner finds the tracebacks in one stream.
type scanner struct {
	state    scanState
	current  *traceback
	previous string
	// tagged is set when every line of the current traceback begins with "[rankN]:".
	tagged bool
	links  int
	more   int
}

func (s *scanner) inside(now time.Time) bool {
	if s.state != outside && now.Sub(s.current.ended) > tracebackPause {
		s.state = outside
	}
	return s.state != outside
}

// scan reads one line and says whether it belongs to s.current.
func (s *scanner) scan(raw string, at time.Time) bool {
	raw = escapeSequence.ReplaceAllString(raw[:min(len(raw), maxLineKept)], "")
	line := raw[len(decoration.FindString(raw)):]
	tagged := strings.HasPrefix(raw, "[rank")
	previous := s.previous
	s.previous = line

	switch {
	case strings.Contains(line, tracebackHeader) && !strings.Contains(line, "C++ "+tracebackHeader):
		if s.state != betweenLinks {
			s.links = 0
			s.current = &traceback{
				began:      at,
				ignored:    strings.Contains(previous, "Exception ignored"),
				background: strings.HasPrefix(previous, "Exception in thread") || strings.HasPrefix(previous, "Process "),
			}
		}
		s.state, s.tagged = inFrames, tagged
		s.links++
	case s.state == outside, s.tagged && !tagged:
		return false
	case s.state == inFrames:
		if line != "" && !strings.HasPrefix(line, " ") && !strings.HasPrefix(line, "│") && !strings.HasPrefix(line, "╰") {
			s.current.final = exception{head: line}
			s.state, s.more = inMessage, 0
		}
	case strings.HasPrefix(line, "During handling of the above exception"),
		strings.HasPrefix(line, "The above exception was the direct cause"):
		s.state = betweenLinks
	case s.more == messageLines:
		s.state = outside
		s.current.linesAfter += messageLines
		return false
	default:
		s.more++
		s.current.final.more += line + "\n"
	}
	if s.links == 1 {
		s.current.root = s.current.final
	}
	s.current.add(line, at)
	return true
}
