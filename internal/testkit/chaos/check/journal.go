package check

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Worker is the journal of one worker process. Every member has one worker, so ranks are node ranks.
type Worker struct {
	Assignment
	// Began and LastSeen are the times of its first and last entries.
	Began, LastSeen time.Time
	Resumed         *Mark
	Steps           []Mark
	// Exited is set if the script reached its end.
	Exited bool
}

// Assignment is what a worker was told at its start.
type Assignment struct {
	Generation           uint64
	Rank, Size, Restarts int
	Master               string
	Seat
	Seats []Seat
}

// Seat names a member.
type Seat struct{ Alloc, Host string }

// Mark is a count of steps, the fingerprint of a worker's whole state after them, and when it had that.
type Mark struct {
	Step  int
	State string
	At    time.Time
}

func (m Mark) String() string { return fmt.Sprintf("state %s of step %d", m.State, m.Step) }

func (w *Worker) String() string {
	return fmt.Sprintf("rank %d of generation %d on %s", w.Rank, w.Generation, w.Host)
}

type entry struct {
	NS    int64
	Event string
	Step  int
	State string
	Assignment
}

// ParseJournal returns nil for a worker that was killed before it wrote a line.
func ParseJournal(text []byte) (*Worker, error) {
	var w *Worker
	for line := range bytes.Lines(text) {
		if !bytes.HasSuffix(line, []byte("\n")) {
			break // It was killed in mid-line.
		}
		var e entry
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, fmt.Errorf("line %q: %w", line, err)
		}
		if (w == nil) != (e.Event == "start") {
			return nil, fmt.Errorf("line %q: a journal has one start, on its first line", line)
		}
		mark := Mark{e.Step, e.State, time.Unix(0, e.NS)}
		switch e.Event {
		case "start":
			w = &Worker{Assignment: e.Assignment, Began: mark.At, LastSeen: mark.At}
		case "resume":
			w.Resumed = &mark
		case "step":
			w.Steps = append(w.Steps, mark)
		case "exit":
			w.Exited = true
		case "alive":
		default:
			return nil, fmt.Errorf("line %q: unknown event", line)
		}
		if mark.At.After(w.LastSeen) {
			w.LastSeen = mark.At
		}
	}
	return w, nil
}

// ReadJournals reads every journal in a directory.
func ReadJournals(dir string) ([]*Worker, error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var workers []*Worker
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(dir, file.Name()))
		if err != nil {
			return nil, err
		}
		w, err := ParseJournal(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name(), err)
		}
		if w != nil {
			workers = append(workers, w)
		}
	}
	return workers, nil
}

// stepsAsProof is more steps than a worker can take without all its peers.
const stepsAsProof = 3

// Training returns nil once rank 0 of a generation has taken a few steps after a moment.
func Training(dir string, generation uint64, since time.Time) error {
	paths, _ := filepath.Glob(filepath.Join(dir, fmt.Sprintf("%d-0-*", generation)))
	if len(paths) == 0 {
		return errors.New("rank 0 has not started")
	}
	file, err := os.Open(paths[0])
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	// In a journal that is shorter than this, the seek fails and all of it is read.
	_, _ = file.Seek(-2048, io.SeekEnd)
	tail, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	steps := slices.DeleteFunc(slices.Collect(bytes.Lines(tail)), func(line []byte) bool {
		var e entry
		return json.Unmarshal(line, &e) != nil || e.Event != "step" || e.NS < since.UnixNano()
	})
	if len(steps) < stepsAsProof {
		return errors.New("rank 0 takes no steps")
	}
	return nil
}
