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
	old, err := t.awaitOrdinarySteps(e.before)
	if err != nil {
		return err
	}
	if err := e.cause(t.launcher, old); err != nil {
		return err
	}
	next, err := t.awaitWorld(old.formed, e.after)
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
	if e.name != scaleUp {
		return nil
	}
	// This is the last event.
	t.results.add(t.name, stepTime, rested.ordinaryStep().Seconds())
	return t.noteState()
}

// awaitOrdinarySteps returns a world whose latest steps were all taken at rest.
func (t *trial) awaitOrdinarySteps(size int) (*world, error) {
	w, err := t.awaitRest(size)
	if err != nil || w == t.rested {
		return w, err
	}
	from := w.reached
	err = until(t.ctx, t.timeout, "ordinary steps", func() bool {
		t.launcher.tend()
		t.rested = t.steps.latest()
		return t.rested != w || w.reached > from+ordinarySteps
	})
	if err == nil && t.rested != w {
		progress("  the world changed by itself")
		t.rested = nil
		return t.awaitOrdinarySteps(size)
	}
	return w, err
}

// noteState follows a scale-up. It records what the state weighs, and what it costs to save or to hand over.
func (t *trial) noteState() error {
	size, err := t.numbersIn("bytes")
	if err != nil {
		return err
	}
	t.results.add(t.name, stateSize, size[0]/1e6)
	switch t.name {
	case stateTorchrun:
		saves, err := t.numbersIn("saves")
		if err != nil {
			return err
		}
		t.results.add(t.name, saveTime, saves.median())
	case stateLarge:
		return t.launcher.(*elastic).measureHandOver(int64(size[0]))
	}
	return nil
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
