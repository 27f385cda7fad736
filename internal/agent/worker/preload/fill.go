package preload

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"
)

// maxLearned bounds what a script that keeps importing can add to the plan.
const maxLearned = 2000

// probe tries the hook on a harmless command, since a Python that ignores it would run the script.
func (s *Set) probe() error {
	c := s.config
	if strings.Contains(c.HookDir, ":") {
		return fmt.Errorf("PYTHONPATH cannot hold the directory %q", c.HookDir)
	}
	var python []string
	err := c.Sandbox.AsUser(func() (err error) {
		python, err = interpreterOf(c.Argv, c.Dir, c.Envs[0]["PATH"])
		return err
	})
	if err != nil {
		return err
	}
	nothing := emptyPlan(append(python, "-c", "pass"))
	in, err := startInterpreter(c, c.Envs[0], nothing.Argv)
	if err != nil {
		return err
	}
	defer func() { _ = in.socket.Close() }()
	defer in.discard()
	in.send(nothing)
	in.expectReportBy(time.Now().Add(c.Timeout))
	if _, err := in.receive(); err != nil {
		return fmt.Errorf("%q does not load sitecustomize from PYTHONPATH; -I, -E and -S prevent that", strings.Join(python, " "))
	}
	return nil
}

// fill warms one slot. Each module that turns out not to be preloadable takes a new interpreter.
func (s *Set) fill(localRank, takeCount int) {
	err := s.usable()
	for again := true; again && err == nil; {
		again, err = s.attempt(localRank, takeCount)
	}
	if err == nil {
		return
	}
	s.change(func() {
		if slot := &s.slots[localRank]; slot.takeCount == takeCount {
			slot.state, slot.next = settled, coldBecause(err.Error())
			s.notifyOnce("Preload failed, so workers start cold: " + err.Error())
		}
	})
}

// A slotInterpreter is an interpreter with the slot that it was started for.
type slotInterpreter struct {
	*interpreter
	localRank, takeCount int
	// importing is when it started, and zero once it has been ready.
	importing time.Time
	launched  bool
}

// attempt follows one interpreter until it has failed, or until the worker that it became has gone.
func (s *Set) attempt(localRank, takeCount int) (again bool, err error) {
	in, err := startInterpreter(s.config, s.config.Envs[localRank], s.config.Argv)
	if err != nil {
		return false, err
	}
	defer func() { _ = in.socket.Close() }()
	t := &slotInterpreter{interpreter: in, localRank: localRank, takeCount: takeCount, importing: time.Now()}
	slot := &s.slots[localRank]
	var wanted, taken bool
	s.change(func() {
		wanted = slot.takeCount == takeCount && s.ctx.Err() == nil
		if wanted {
			slot.in = in
			in.send(s.plan)
			in.expectReportBy(time.Now().Add(s.config.Timeout))
		}
	})
	for wanted {
		var r report
		r, err = in.receive()
		s.change(func() {
			s.handleReport(t, r)
			taken, again = in.taken, slot.takeCount == takeCount && r.Exclude != nil
			wanted = err == nil && (taken || r.Exclude == nil)
			if !wanted && slot.in == in {
				slot.state, slot.in = warming, nil
			}
		})
	}
	if taken {
		if !t.launched {
			s.change(func() { s.refillSoon(localRank) })
		}
		return false, nil
	}
	ending := in.discard()
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		err = errors.New("the interpreter " + ending)
	}
	return again, err
}

// handleReport applies what an interpreter says to its slot. It needs s.mu, as do the functions below.
func (s *Set) handleReport(t *slotInterpreter, r report) {
	slot := &s.slots[t.localRank]
	if (r.Ready != nil || r.Launched != nil) && !t.importing.IsZero() {
		s.importTime, t.importing = time.Since(t.importing), time.Time{}
	}
	switch {
	case r.Ready != nil && slot.in == t.interpreter && r.Ready.Learned == len(s.plan.Learned):
		t.expectReportBy(time.Time{})
		slot.state, slot.next = settled, s.outcomeOf(*r.Ready)
	case r.Launched != nil:
		t.launched = true
		s.refillSoon(t.localRank)
		if outcome := s.outcomeOf(*r.Launched); outcome.reason != "" {
			slot.started = outcome
		}
	case r.Cold != "":
		slot.started = coldBecause(r.Cold)
		s.notifyOnce("A worker started cold, because " + r.Cold)
	case len(r.Exclude) > 0:
		s.exclude(t, r)
	case r.Imported != nil:
		s.learn(*r.Imported)
	}
}

// exclude leaves modules out of all later interpreters.
func (s *Set) exclude(t *slotInterpreter, r report) {
	first, known := slices.Min(slices.Collect(maps.Keys(r.Exclude))), len(s.plan.Excluded)
	problem := r.Exclude[first].Problem
	maps.Copy(s.plan.Excluded, r.Exclude)
	if r.TooLate {
		s.notifyOnce(fmt.Sprintf("Module %s was preloaded, yet it %s. That takes effect only in the next generation",
			first, problem))
	} else {
		s.notifyNotPreloaded(first, problem)
		if t.taken {
			s.slots[t.localRank].started = coldBecause(first + " " + problem)
		}
	}
	if r.Again {
		s.slots[t.localRank].startOver = fmt.Sprintf("it must start without the preloaded %s, which %s", first, problem)
		t.send(order{Acknowledged: true})
	}
	// A waiting interpreter cannot find out by itself what only a running script shows.
	if t.launched && len(s.plan.Excluded) > known {
		for localRank := range s.slots {
			if slot := &s.slots[localRank]; slot.in != nil {
				slot.in.process.SignalGroup(syscall.SIGKILL)
				slot.reset()
				s.fillIfEmpty(localRank)
			}
		}
	}
}

// learn has all interpreters, waiting or to come, import what a worker had to.
func (s *Set) learn(entry learnedImport) {
	known := slices.ContainsFunc(s.plan.Learned, func(other learnedImport) bool { return other.Name == entry.Name })
	if known || len(s.plan.Learned) >= maxLearned {
		return
	}
	s.plan.Learned = append(s.plan.Learned, entry)
	for localRank := range s.slots {
		if slot := &s.slots[localRank]; slot.in != nil {
			slot.state = warming
			slot.in.send(order{Learned: []learnedImport{entry}})
			slot.in.expectReportBy(time.Now().Add(s.config.Timeout))
		}
	}
}
