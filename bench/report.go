package main

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// A figure is one thing that is measured. Its text heads its column.
type figure string

const (
	coldStart    figure = "cold start"
	workerKilled figure = "worker killed"
	memberKilled figure = "member killed"
	scaleUp      figure = "scale-up pause"
	scaleDown    figure = "scale-down"
	taskStart    figure = "task start"
	firstPull    figure = "task start, with the pull"
	resident     figure = "resident MiB"
	unshared     figure = "unshared MiB"
	idleCPU      figure = "idle CPU, % of a core"
	silentSpeed  figure = "% of bare speed, silent"
	floodSpeed   figure = "% of bare speed, 10,000 lines/s"
	floodCPU     figure = "agent's CPU then, % of a core"
	stateSize    figure = "state, MB"
	stepTime     figure = "seconds a step"
	betweenSteps figure = "ms of that between turns of the loop"
	saveTime     figure = "seconds to save a checkpoint"
	handOver     figure = "hand-over"
	idleCopy     figure = "bare copy, on idle cores"
	busyCopy     figure = "bare copy, beside training"
)

// These follow a case's name, for the further rows that it gives.
const (
	withStop     = ", with killing the old workers"
	inLauncher   = ": launcher"
	inImports    = ": imports"
	inSetUp      = ": set-up and first step"
	inImage      = ": in one"
	outsideImage = ": outside"
	unfinished   = ", unfinished"
	interpreter  = ", a warm interpreter"
	inPause      = ": pause"
	stepsRedone  = ": steps redone"
	timeLost     = ": time lost"
	ofBare       = ": bare DDP"
	ofControl    = ": bare DDP again"
	ofElastic    = ": elastic"
	ofTorchft    = ": torchft"
)

type samples []float64

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s samples) String() string {
	switch len(s) {
	case 0:
		return ""
	case 1:
		return rounded(s[0])
	}
	return fmt.Sprintf("%s (%s-%s)", rounded(s.median()), rounded(slices.Min(s)), rounded(slices.Max(s)))
}

// rounded keeps about three digits.
func rounded(value float64) string {
	decimals := 3
	if value >= 1 {
		decimals = max(2-int(math.Log10(value)), 1)
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

// results holds the samples of each case.
type results map[string]map[figure]samples

func (r results) add(name string, f figure, value float64) {
	if r[name] == nil {
		r[name] = map[figure]samples{}
	}
	r[name][f] = append(r[name][f], value)
}

func (r results) print(w io.Writer, cases []benchCase, took time.Duration) {
	var names []string
	for _, c := range cases {
		names = append(names, c.name, c.name+withStop, c.name+interpreter, c.name+inLauncher, c.name+inImports, c.name+inSetUp)
	}
	text := fmt.Sprintf("%d cores of %s; measured in %s. Each cell is the median and the range.\n", runtime.NumCPU(), processor(), took.Round(time.Second))
	text += r.table("Seconds to the first all-reduce, or for trainer/ to the first optimizer step", names, workerKilled, memberKilled, scaleUp, coldStart)
	for _, c := range cases {
		for _, f := range []figure{workerKilled, memberKilled, scaleUp, scaleDown, coldStart} {
			if count := len(r[c.name+unfinished][f]); count > 0 {
				text += fmt.Sprintf("\nLeft out: %s did not get back to training in %d trials of %q.\n", c.name, count, f)
			}
		}
	}
	text += r.table("One member's agent", names, resident, unshared, idleCPU)
	text += r.table("Training speed", names, silentSpeed, floodSpeed, floodCPU)
	text += r.table("Seconds with an image, and preload", []string{imageCase + outsideImage, imageCase + inImage}, workerKilled, taskStart, firstPull)
	text += r.targets() + r.stateTables() + r.stateTargets()
	_, _ = io.WriteString(w, text)
}

func processor() string {
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 && cpus[0].ModelName != "" {
			return cpus[0].ModelName
		}
	}
	return runtime.GOARCH
}

func (r results) table(title string, names []string, figures ...figure) string {
	heading := []string{"case", "n"}
	for _, f := range figures {
		heading = append(heading, string(f))
	}
	var rows [][]string
	for _, name := range names {
		row, count := []string{name, ""}, 0
		for _, f := range figures {
			row, count = append(row, r[name][f].String()), max(count, len(r[name][f]))
		}
		if row[1] = strconv.Itoa(count); count > 0 {
			rows = append(rows, row)
		}
	}
	return markdown(title, heading, rows)
}

func markdown(title string, heading []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	rows = append([][]string{heading, make([]string, len(heading))}, rows...)
	for column := range heading {
		width := 0
		for _, row := range rows {
			width = max(width, len(row[column]))
		}
		rows[1][column] = strings.Repeat("-", width)
		for _, row := range rows {
			row[column] = fmt.Sprintf("%-*s", width, row[column])
		}
	}
	text := "\n### " + title + "\n\n"
	for _, row := range rows {
		text += "| " + strings.Join(row, " | ") + " |\n"
	}
	return text
}
