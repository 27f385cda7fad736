package main

import (
	"fmt"
	"regexp"
	"strconv"
)

// stepsPerScene is how long the job trains at each size.
const stepsPerScene = 30

var (
	startLine = regexp.MustCompile(`(?:starting|resuming) at step (\d+) on (\d+) workers`)
	stepLine  = regexp.MustCompile(`step (\d+) loss (\S+)`)
	markLine  = regexp.MustCompile(`(checkpoint|finished) at step (\d+)`)
)

// progress is what the example's rank 0 has said so far.
type progress struct {
	// starts counts the times that training began or resumed. The next two describe the latest.
	starts, startStep, workers int
	step, checkpoint           int
	firstLoss, lastLoss        float64
	finished                   bool
}

// read takes in a line of output, and returns an error if it shows that saved work was lost.
func (p *progress) read(line string) error {
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits)
		return n
	}
	if m := startLine.FindStringSubmatch(line); m != nil {
		p.starts++
		p.startStep, p.step, p.workers = number(m[1]), number(m[1]), number(m[2])
		if p.step < p.checkpoint {
			return fmt.Errorf("training went back to step %d, past its checkpoint at %d", p.step, p.checkpoint)
		}
	}
	if m := stepLine.FindStringSubmatch(line); m != nil {
		loss, err := strconv.ParseFloat(m[2], 64)
		if err != nil {
			return err
		}
		if p.firstLoss == 0 {
			p.firstLoss = loss
		}
		p.step, p.lastLoss = number(m[1]), loss
	}
	if m := markLine.FindStringSubmatch(line); m != nil {
		p.step, p.checkpoint, p.finished = number(m[2]), number(m[2]), m[1] == "finished"
	}
	return nil
}

func (p *progress) hasTrainedOn(workers int) bool {
	return p.workers == workers && p.step >= p.startStep+stepsPerScene
}
