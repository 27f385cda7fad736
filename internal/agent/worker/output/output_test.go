package output

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"nomad-driver-elastic/internal/base/workerlog"
)

func splitAll(text string, chunkSize int) string {
	var splitter lineSplitter
	var lines []byte
	for ; text != ""; text = text[min(chunkSize, len(text)):] {
		lines = splitter.split(lines, []byte(text[:min(chunkSize, len(text))]))
	}
	return string(splitter.flush(lines))
}

func TestLines(t *testing.T) {
	long := strings.Repeat("x", maxLine)
	for text, want := range map[string]string{
		"a\n\nb":             "a\n\nb\n",
		"a\r\n\r\nb\r\n":     "a\n\nb\n",
		"\r10%\r20%\r\ndone": "10%\n20%\ndone\n",
		long + "\ny":         long + "\ny\n",
		long + long + "y":    long + "\n" + long + "\ny\n",
	} {
		if got := splitAll(text, 1000); got != want {
			t.Errorf("%.20q became %.20q", text, got)
		}
	}
}

func FuzzLines(f *testing.F) {
	f.Add("a\r\n\rb\n\nc", uint8(1))
	content := strings.NewReplacer("\r", "", "\n", "").Replace
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		got := splitAll(text, int(size)+1)
		if got != splitAll(text, len(text)+1) || content(got) != content(text) || strings.Contains(got, "\r") {
			t.Errorf("%q became %q", text, got)
		}
	})
}

// A destination can be stalled by holding its lock, and made to fail.
type destination struct {
	sync.Mutex
	bytes.Buffer
	err error
}

func (d *destination) Write(text []byte) (int, error) {
	d.Lock()
	defer d.Unlock()
	if d.err != nil {
		return 0, d.err
	}
	return d.Buffer.Write(text)
}

func TestEveryLineIsWrittenOrCounted(t *testing.T) {
	const batches, perBatch = 200, 10000
	batch := bytes.Repeat([]byte("line\n"), perBatch)
	for name, fault := range map[string]func(*destination) (repair func()){
		"stuck": func(d *destination) func() { d.Lock(); return d.Unlock },
		"failing": func(d *destination) func() {
			d.err = io.ErrShortWrite
			return func() { d.Lock(); d.err = nil; d.Unlock() }
		},
	} {
		t.Run(name, func(t *testing.T) {
			var d destination
			reports := make(chan string, 10)
			repair := fault(&d)
			spool := NewSpool("it", &d, func(report string) { reports <- report })
			for range batches {
				spool.Put(batch)
			}
			count := func(format, text string) (lines int) {
				_, _ = fmt.Sscanf(text, format, &lines)
				return lines
			}
			reported := count("Dropped %d lines", <-reports)
			repair()
			spool.Close(time.Now().Add(time.Minute))
			for len(reports) > 0 {
				reported += count("Dropped %d lines", <-reports)
			}
			marked, written := 0, strings.Count(d.String(), "line\n")
			for line := range strings.Lines(strings.ReplaceAll(d.String(), "line\n", "")) {
				marked += count("[elastic] %d lines were dropped here", line)
			}
			if d.Len() > 3*spoolBytes || marked != reported || written+marked != batches*perBatch {
				t.Errorf("%d lines written, %d marked and %d reported as dropped", written, marked, reported)
			}
		})
	}
}

func TestRotationKeepsLinesAndMarkers(t *testing.T) {
	dir := t.TempDir()
	log := &LogFile{Path: filepath.Join(dir, "workerlog.0"), MaxFiles: 3, MaxBytes: 200, AsUser: func(fn func() error) error { return fn() }}
	defer log.Close()
	var text strings.Builder
	for generation := range uint64(3) {
		fmt.Fprintln(&text, workerlog.Marker{Generation: generation, Rank: 5})
		for i := range 20 {
			fmt.Fprintf(&text, "generation %d line %d\n", generation, i)
		}
	}
	if _, err := log.Write([]byte(text.String())); err != nil {
		t.Fatal(err)
	}
	kept := ""
	for age := range 3 {
		content, err := os.ReadFile(workerlog.Rotated(log.Path, age))
		heading, rest, _ := strings.Cut(string(content), "\n")
		if want := (workerlog.Marker{Generation: 2, Rank: 5, Continued: true}); err != nil || len(content) > 200 || age < 2 && heading != want.String() {
			t.Errorf("file %d: %v\n%s", age, err, content)
		}
		kept = rest + kept
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 3 || !strings.HasSuffix(text.String(), kept) {
		t.Errorf("%d files hold\n%s", len(entries), kept)
	}
}

func TestUnfinishedLineIsShown(t *testing.T) {
	pipes, err := NewPipes()
	if err != nil {
		t.Fatal(err)
	}
	seen := make(chan string, 1)
	spool := NewSpool("it", io.Discard, func(string) {})
	defer spool.Close(time.Now())
	relay := NewRelay(pipes, Route{Log: spool, Console: [2]*Spool{spool, spool},
		Observe: func(_ Stream, lines []byte, _ time.Time) { seen <- string(lines) }})
	defer relay.Close()
	if _, err := pipes.Child[Stderr].WriteString("Loading..."); err != nil {
		t.Fatal(err)
	}
	if got := <-seen; got != "Loading...\n" {
		t.Errorf("got %q", got)
	}
}
