package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ordinarySteps is how many steps at rest give the time of an ordinary one.
const ordinarySteps = 8

// A loss is what one event cost a job that keeps its state.
type loss struct {
	// pause is the time without progress, beyond that of an ordinary step.
	pause  time.Duration
	redone int
}

// lossOver adds up the changes between successive worlds. Under torchft a killed worker makes two:
// the survivors go on alone, and stop again to take it back.
func lossOver(worlds []*world) (l loss) {
	for i, next := range worlds[1:] {
		l.pause += next.formed.Sub(worlds[i].lastStep) - next.ordinaryStep()
		l.redone += worlds[i].reached - next.resumed
	}
	return l
}

// measureLoss takes the place of measure where the job keeps its state.
func (t *trial) measureLoss(e event) error {
	old, next, err := t.provoke(e, t.awaitOrdinarySteps)
	if err != nil {
		return err
	}
	rested, err := t.awaitOrdinarySteps(e.after)
	if err != nil {
		return err
	}
	if next.resumed == 0 && t.environment != huggingFace {
		return errors.New("the job began again, so its pause has no restore in it")
	}
	l := lossOver(t.steps.whole[slices.Index(t.steps.whole, old) : slices.Index(t.steps.whole, next)+1])
	progress("  %s: %s, and %d steps redone", e.name, l.pause.Round(time.Millisecond), l.redone)
	t.results.add(t.name+inPause, e.name, l.pause.Seconds())
	t.results.add(t.name+stepsRedone, e.name, float64(l.redone))
	t.results.add(t.name+timeLost, e.name, (l.pause + time.Duration(l.redone)*rested.ordinaryStep()).Seconds())
	switch e.name {
	case workerKilled:
		return t.noteJob(rested)
	case scaleUp:
		return t.launcher.(*elastic).measureHandOver()
	}
	return nil
}

// awaitOrdinarySteps returns a world whose latest steps were all taken at rest.
func (t *trial) awaitOrdinarySteps(size int) (w *world, err error) {
	// A world may end by itself, as when torchft takes a slow member for dead.
	const attempts = 3
	for range attempts {
		if w, err = t.awaitRest(size); err != nil || w == t.rested {
			return w, err
		}
		from := w.reached
		if err := until(t.ctx, t.timeout, "ordinary steps", func() bool {
			t.launcher.tend()
			return t.steps.latest() != w || w.reached > from+ordinarySteps
		}); err != nil {
			return nil, err
		}
		if t.steps.latest() == w {
			t.rested = w
			return w, nil
		}
	}
	return nil, fmt.Errorf("%d worlds in a row ended by themselves", attempts)
}

// noteJob records what the state weighs, and how long a step and a checkpoint take.
func (t *trial) noteJob(w *world) error {
	size, err := t.numbersIn("bytes")
	if err != nil {
		return err
	}
	t.results.add(t.name, stateSize, size[0]/1e6)
	t.results.add(t.name, stepTime, w.ordinaryStep().Seconds())
	if t.name != stateTorchrun {
		return nil
	}
	saves, err := t.numbersIn("saves")
	if err == nil {
		t.results.add(t.name, saveTime, saves.median())
	}
	return err
}

// numbersIn reads a file that the workers have written.
func (t *trial) numbersIn(name string) (numbers samples, err error) {
	text, err := os.ReadFile(filepath.Join(t.dir, name))
	if err != nil {
		return nil, err
	}
	for word := range strings.FieldsSeq(string(text)) {
		number, err := strconv.ParseFloat(word, 64)
		if err != nil {
			return nil, fmt.Errorf("the workers' file %s: %w", name, err)
		}
		numbers = append(numbers, number)
	}
	if len(numbers) == 0 {
		return nil, fmt.Errorf("the workers' file %s is empty", name)
	}
	return numbers, nil
}
