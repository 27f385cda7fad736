package main

import (
	"fmt"
	"regexp"
	"strconv"
)

const (
	// stepsPerScene is how long the job trains at each size.
	stepsPerScene = 30
	showEvery     = 10
)

var (
	originLine = regexp.MustCompile(`Generation (\d+) (?:resumes at step (\d+)|has no training state).*`)
	stepLine   = regexp.MustCompile(`step (\d+) loss (\S+) on (\d+) workers`)
)

// progress is what the agents' events and the example's rank 0 have said so far.
type progress struct {
	// origin says where the latest generation took its state from, which was that of startStep.
	origin                string
	generation, startStep int
	// done is the most steps that the script has printed, and repeated counts those that it printed again.
	done, repeated, workers int
	firstLoss, lastLoss     float64
}

func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

// readEvent reports whether an event is worth showing. Every member tells of a generation's state, and once is enough.
func (p *progress) readEvent(event string) (show bool) {
	m := originLine.FindStringSubmatch(event)
	if m == nil {
		return true
	}
	if show = number(m[1]) > p.generation; show {
		p.origin, p.generation, p.startStep = m[0], number(m[1]), number(m[2])
	}
	return show
}

// readOutput reports whether a line of the script's is worth showing.
func (p *progress) readOutput(line string) (show bool, err error) {
	m := stepLine.FindStringSubmatch(line)
	if m == nil {
		return true, nil
	}
	if p.lastLoss, err = strconv.ParseFloat(m[2], 64); err != nil {
		return true, err
	}
	if p.done == 0 {
		p.firstLoss = p.lastLoss
	}
	step, workers := number(m[1]), number(m[3])
	show = step%showEvery == 0 || step != p.done || workers != p.workers
	if step < p.done {
		p.repeated++
	}
	p.done, p.workers = max(p.done, step+1), workers
	return show, nil
}

// hasTrainedSince reports whether a later generation of so many workers has had its scene.
func (p *progress) hasTrainedSince(before progress, workers int) bool {
	return p.generation > before.generation && p.workers == workers && p.done >= max(p.startStep, before.done)+stepsPerScene
}

// verdict sets the script's own count beside the agents' word, and returns an error if too much work was lost.
func (p *progress) verdict(before progress, mayLose int) (string, error) {
	repeated := p.repeated - before.repeated
	if repeated > mayLose {
		return "", fmt.Errorf("the script repeated %d steps, and not %d at most: %s", repeated, mayLose, p.origin)
	}
	return fmt.Sprintf("%s. Steps repeated in the log: %d, on %d workers", p.origin, repeated, p.workers), nil
}
