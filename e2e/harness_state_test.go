package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"nomad-driver-elastic/internal/core/run"
)

// statefulJob runs testdata/state_worker.py.
type statefulJob struct {
	*job
	// g is the generation that was last seen training.
	g run.Generation
}

// prepareStateful takes the kind of training, and what goes in the state block.
func (c *cluster) prepareStateful(kind, block string, s spec) *statefulJob {
	c.t.Helper()
	script, err := os.ReadFile(filepath.Join(repo, "e2e", "testdata", "state_worker.py"))
	must(c.t, err)
	s.Framework = "torch"
	if kind == "paddle" {
		s.Framework = kind
	}
	if s.Script = string(script); s.Interpreter == "" {
		s.Interpreter = pythonEnv(c.t, s.Framework)
	}
	s.Config += "\npreload = [\"auto\"]\nstate {\n" + block + "\n}"
	s.Task += "\nkill_timeout = \"30s\""
	j := c.prepare(s)
	j.setenv("KIND", kind)
	return &statefulJob{job: j}
}

// stateEntry is a line of the workers' journal.
type stateEntry struct {
	event       string
	generation  uint64
	rank        int
	step        int64
	fingerprint string
}

func (j *statefulJob) journal() (entries []stateEntry) {
	for _, line := range j.lines("journal") {
		var e stateEntry
		if _, err := fmt.Sscan(line, &e.event, &e.generation, &e.rank, &e.step, &e.fingerprint); err == nil {
			entries = append(entries, e)
		}
	}
	return entries
}

// trains waits for a later generation of so many members to make some steps. It checks that all its ranks
// resumed from one state that was really reached, and returns that step and how many were lost.
func (j *statefulJob) trains(members int) (resumed, lost int64) {
	j.t.Helper()
	const steps = 5
	j.g = j.waitGeneration(j.g.Number, members)
	var entries, starts []stateEntry
	eventually(j.t, fmt.Sprintf("generation %d to train", j.g.Number), func() error {
		entries, starts = j.journal(), nil
		latest := int64(0)
		for _, e := range entries {
			if e.generation == j.g.Number && e.event == "resumed" {
				starts = append(starts, e)
			} else if e.generation == j.g.Number {
				latest = max(latest, e.step)
			}
		}
		if len(starts) < j.g.WorldSize() || latest < starts[0].step+steps {
			return fmt.Errorf("%v have resumed, and step %d is done", starts, latest)
		}
		return nil
	})
	first, reached, real := starts[0], int64(0), false
	for _, e := range entries {
		if e.generation != j.g.Number {
			reached, real = e.step, real || e.step == first.step && e.fingerprint == first.fingerprint
		}
	}
	for _, e := range starts {
		if e.step != first.step || e.step > 0 && (e.fingerprint != first.fingerprint || !real) {
			j.t.Fatalf("guarantee 13: the ranks resumed from %v; an earlier generation had that state: %t", starts, real)
		}
	}
	return first.step, reached - first.step
}

// trainsLosing is trains for a change that may cost so many steps at most.
func (j *statefulJob) trainsLosing(members int, most int64) {
	j.t.Helper()
	if resumed, lost := j.trains(members); resumed == 0 || lost > most {
		j.t.Fatalf("guarantee 14: generation %d resumed at step %d and lost %d, want %d at most", j.g.Number, resumed, lost, most)
	}
}

// waitSnapshot waits for the generation's first snapshot, and returns its step.
func (j *statefulJob) waitSnapshot() (step int64) {
	j.t.Helper()
	logged := fmt.Sprintf(`"Took a snapshot of the state" generation=%d step=`, j.g.Number)
	eventually(j.t, "a snapshot", func() error {
		_, rest, _ := strings.Cut(j.logFiles("train/agent.log", []string{j.g.Seats[0].Alloc}), logged)
		_, err := fmt.Sscan(rest, &step)
		return err
	})
	return step
}

// signalAfterOptimizer has a rank signal itself between its next optimizer step and the collective that follows.
func (j *statefulJob) signalAfterOptimizer(rank int, signal syscall.Signal) {
	j.t.Helper()
	j.writeWhole(fmt.Sprintf("die-%d-%d", j.g.Number, rank), strconv.Itoa(int(signal)))
}

func (j *statefulJob) writeWhole(name, text string) {
	j.t.Helper()
	must(j.t, os.WriteFile(filepath.Join(j.Dir, "partial"), []byte(text), 0o644))
	must(j.t, os.Rename(filepath.Join(j.Dir, "partial"), filepath.Join(j.Dir, name)))
}

// runAgain is nomad job stop, and then nomad job run. between is called while nothing runs.
func (j *statefulJob) runAgain(between func()) {
	j.t.Helper()
	j.stop(false)
	j.waitEnded(1)
	between()
	// Generation numbers start again, so the journal's earlier ones are renamed.
	var journal []byte
	for _, e := range j.journal() {
		journal = fmt.Appendln(journal, e.event, 0, e.rank, e.step, e.fingerprint)
	}
	must(j.t, os.WriteFile(filepath.Join(j.Dir, "journal"), journal, 0o666))
	before, err := j.record()
	must(j.t, err)
	j.register()
	j.waitRun("a new run", func(record *run.Run) bool { return record.ID != before.ID })
	j.g = run.Generation{}
}
