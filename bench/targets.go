package main

import "fmt"

// A target bounds the ratio of two medians, or one median where over is empty.
type target struct {
	figure   figure
	of, over string
	bound    float64
	atMost   bool
	// difference bounds of less over, in place of their ratio.
	difference bool
}

func allTargets() []target {
	var targets []target
	events := []figure{workerKilled, memberKilled, scaleUp}
	for _, event := range events {
		targets = append(targets, target{figure: event, of: torchrunTuned, over: torchWarm, bound: 10})
	}
	targets = append(targets,
		target{figure: workerKilled, of: torchrunTuned, over: torchCold, bound: 1},
		target{figure: memberKilled, of: torchrunTuned, over: torchCold, bound: 1.5},
		target{figure: coldStart, of: torchrunTuned, over: torchCold, bound: 1},
		target{figure: coldStart, of: torchrunTuned, over: torchWarm, bound: 1},
	)
	for _, event := range events {
		targets = append(targets, target{figure: event, of: torchWarm, over: torchFloor, bound: 3, atMost: true})
	}
	for _, event := range events {
		targets = append(targets, target{figure: event, of: torchWarm, over: torchFloor + withStop, bound: 3, atMost: true})
	}
	for _, event := range events {
		targets = append(targets, target{figure: event, of: paddleLaunch, over: paddleWarm, bound: 10})
	}
	for _, event := range events {
		targets = append(targets,
			target{figure: event, of: trainerTorchrun, over: trainerWarm, bound: 3},
			target{figure: event, of: trainerCold + inImports, over: trainerWarm + inImports, bound: 10},
		)
	}
	return append(targets,
		target{figure: resident, of: torchrunTuned, over: torchCold, bound: 10},
		// Less than top can show.
		target{figure: idleCPU, of: torchCold, bound: 0.1, atMost: true},
		target{figure: workerKilled, of: imageCase + inImage, over: imageCase + outsideImage, bound: 1.1, atMost: true},
		target{figure: taskStart, of: imageCase + inImage, over: imageCase + outsideImage, bound: 0.5, atMost: true, difference: true},
		target{figure: silentSpeed, of: trainingSpeed, bound: 99},
		target{figure: floodSpeed, of: trainingSpeed, bound: 99},
	)
}

func verdict(holds bool) string {
	if holds {
		return "yes"
	}
	return "NO"
}

func (r results) targets() string {
	var rows [][]string
	for _, t := range allTargets() {
		of, over, compared := r[t.of][t.figure], samples{1}, t.of
		if t.over != "" {
			over, compared = r[t.over][t.figure], t.of+" : "+t.over
		}
		if len(of) == 0 || len(over) == 0 {
			continue
		}
		value := of.median() / over.median()
		if t.difference {
			value, compared = of.median()-over.median(), t.of+" - "+t.over
		}
		bound, holds := "at least", value >= t.bound
		if t.atMost {
			bound, holds = "at most", value <= t.bound
		}
		rows = append(rows, []string{string(t.figure), compared, rounded(value), fmt.Sprint(bound, " ", t.bound), verdict(holds)})
	}
	return markdown("Targets", []string{"figure", "cases", "measured", "target", "holds"}, rows)
}
