package cause

import (
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"nomad-driver-elastic/internal/core/run"
)

var start = time.Unix(1000, 0)

func raised(exception string) string {
	return "Traceback (most recent call last):\n  File \"train.py\", line 9, in <module>\n    step()\n" + exception + "\n"
}

func tagged(text string) string {
	return "[rank5]: " + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n[rank5]: ") + "\n"
}

const (
	whileHandling = "\nDuring handling of the above exception, another exception occurred:\n\n"
	peerClosed    = "RuntimeError: [gloo/transport/tcp/pair.cc:561] Connection closed by peer [127.0.0.1]:20387."
	valueError    = "ValueError: bad batch"
)

func TestExplain(t *testing.T) {
	for name, c := range map[string]struct {
		output  string
		ending  Ending
		later   time.Duration
		summary string
		symptom bool
	}{
		"exception":                 {output: "step 1\n" + raised(valueError), summary: valueError},
		"tagged by PyTorch":         {output: tagged(raised(valueError)) + "[W] recv failed: Connection reset\n", summary: valueError},
		"in colour":                 {output: raised("\x1b[1;35mValueError\x1b[0m: bad batch"), summary: valueError},
		"unrelated lines after it":  {output: raised(valueError) + "Connection reset by peer\n", summary: valueError},
		"lost peer":                 {output: tagged(raised(peerClosed)), summary: peerClosed, symptom: true},
		"then the clean-up fails":   {output: raised(peerClosed) + whileHandling + raised(valueError), summary: valueError, symptom: true},
		"then it loses its peers":   {output: raised(valueError) + whileHandling + raised(peerClosed), summary: valueError},
		"then a finaliser fails":    {output: raised(valueError) + "Exception ignored in: <f>\n" + raised("KeyError: 1"), summary: valueError},
		"then its loader fails":     {output: raised(valueError) + "Process Process-1:\n" + raised("BrokenPipeError"), summary: valueError},
		"logged, then a lost peer":  {output: raised(valueError) + raised(peerClosed), summary: peerClosed, symptom: true},
		"message on the next lines": {output: raised("torch.distributed.DistBackendError: NCCL error\nncclRemoteError: x"), summary: "torch.distributed.DistBackendError: NCCL error", symptom: true},
		"logged long ago":           {output: raised(valueError) + strings.Repeat("step\n", 50), later: time.Hour, summary: "step"},
		"logged before a kill":      {output: raised(valueError), ending: Killed, later: time.Minute, summary: "its last line was: " + valueError},
		"killed":                    {output: "Connection refused\n", ending: Killed, summary: "its last line was: Connection refused"},
		"no traceback":              {output: "a\nconnect: Connection refused\n", summary: "connect: Connection refused", symptom: true},
		"uncaught in C++": {
			output: "terminate called after throwing an instance of 'c10::DistBackendError'\n  what():  Watchdog caught collective operation timeout\nframe #0: x\n",
			ending: Aborted, summary: "Watchdog caught collective operation timeout", symptom: true,
		},
		"nothing printed": {},
	} {
		t.Run(name, func(t *testing.T) {
			var whole, byLine Transcript
			whole.Observe(1, []byte(c.output), start)
			for line := range strings.Lines(c.output) {
				byLine.Observe(1, []byte(line), start)
			}
			for _, transcript := range []*Transcript{&whole, &byLine} {
				if got := transcript.Explain(c.ending, start.Add(c.later)); got.Summary != c.summary || got.Symptom != c.symptom {
					t.Errorf("got %+v", got)
				}
			}
		})
	}
}

func TestChainIsDatedByItsFirstLine(t *testing.T) {
	var transcript Transcript
	at := start
	for line := range strings.Lines(raised("KeyError: 1") + whileHandling + raised(valueError)) {
		transcript.Observe(1, []byte(line), at)
		at = at.Add(time.Millisecond)
	}
	if got, dying := transcript.RecentError(at); !dying || !got.At.Equal(start) || !strings.Contains(got.Detail, "KeyError") {
		t.Errorf("got %+v, %v", got, dying)
	}
	if _, dying := transcript.RecentError(at.Add(time.Minute)); dying {
		t.Error("still dying a minute later")
	}
}

func TestIsSymptom(t *testing.T) {
	for message, want := range map[string]bool{
		"RuntimeError: [gloo/transport/tcp/pair.cc:584] TIMEOUT self_rank = 0 pair_rank = 1":         true,
		"RuntimeError: [unbound_buffer.cc:78] Timed out waiting 1800000ms for recv operation":        true,
		"torch.distributed.DistNetworkError: Failed to recv, got 0 bytes.":                           true,
		"Terminating process because the JAX distributed service detected fatal errors.":             true,
		"tensorflow.python.framework.errors_impl.UnavailableError: Graph execution error":            true,
		"[enforce fail at gloo/transport/tcp/pair.cc:456] op.preamble.length <= op.nbytes. 400 vs 4": false,
		"torch.OutOfMemoryError: CUDA out of memory.":                                                false,
		"RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.":                       false,
		"torch.distributed.DistBackendError: NCCL error: unhandled cuda error":                       false,
	} {
		if IsSymptom(message) != want {
			t.Errorf("IsSymptom(%q) = %v", message, !want)
		}
	}
}

const recorded = `{"message": {"message": "ValueError: bad batch", "extraInfo": {"timestamp": "17",
	"py_callstack": "Traceback (most recent call last):\n  File \"t.py\", line 2, in main\nValueError: bad batch\n"}}}`

func TestParseErrorFile(t *testing.T) {
	for content, summary := range map[string]string{
		recorded: valueError, `{"message": "disk full\nat noon"}`: "disk full", `{"message": 3}`: "", `{}`: "", `{"mess`: "",
	} {
		if got, ok := ParseErrorFile([]byte(content)); got.Summary != summary || ok != (summary != "") {
			t.Errorf("%s: got %+v, %v", content, got, ok)
		}
	}
}

func checkBounds(t *testing.T, e Evidence) {
	isControl := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }
	if text := e.Summary + e.Detail; !utf8.ValidString(text) || strings.ContainsFunc(text, isControl) ||
		len(e.Summary) > maxSummary || strings.Contains(e.Summary, "\n") || len(e.Detail) > run.MaxDetail {
		t.Errorf("evidence = %#v", e)
	}
}

func FuzzTranscript(f *testing.F) {
	f.Add(raised(valueError)+whileHandling, tagged(raised(strings.Repeat("é", 4000))))
	f.Add("\x1b]0;title\a\xff", strings.Repeat("日本", 9000))
	f.Fuzz(func(t *testing.T, first, second string) {
		var transcript Transcript
		transcript.Observe(1, []byte(first+"\n"), start)
		transcript.Observe(1, []byte(second+"\n"), start)
		for _, ending := range []Ending{Exited, Aborted, Killed} {
			checkBounds(t, transcript.Explain(ending, start))
		}
	})
}

func FuzzParseErrorFile(f *testing.F) {
	f.Add([]byte(recorded))
	f.Fuzz(func(t *testing.T, content []byte) {
		evidence, _ := ParseErrorFile(content)
		checkBounds(t, evidence)
	})
}
