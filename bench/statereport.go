package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

const withinNoise = "within the noise"

// A faultRate is an assumed time between faults. It sets the best interval for checkpoints.
type faultRate struct {
	name    string
	between time.Duration
}

var (
	targetRate = faultRate{"hour", time.Hour}
	faultRates = []faultRate{{"minute", time.Minute}, {"10 minutes", 10 * time.Minute}, targetRate, {"day", 24 * time.Hour}}
	faults     = []figure{workerKilled, memberKilled}
)

// bestInterval is Young's: it makes the least of saves and redone work together. On average a fault undoes half of it.
func (f faultRate) bestInterval(save float64) float64 {
	return math.Sqrt(2 * save * f.between.Seconds())
}

func (r results) stateTables() string {
	jobs := []string{stateLarge, stateTorchrun, torchftLarge, stateSmall, torchftSmall}
	var pauses, redone []string
	for _, name := range append(jobs, stateTrainer) {
		pauses = append(pauses, name+inPause)
		// That would only show the interval that the script happens to have.
		if name != stateTorchrun {
			redone = append(redone, name+stepsRedone)
		}
	}
	return r.table("State, measured: the jobs", jobs, stateSize, stepTime, saveTime) +
		r.table("State, measured: seconds of pause, beyond an ordinary step", pauses, workerKilled, memberKilled, scaleUp, scaleDown) +
		r.table("State, measured: steps redone", redone, workerKilled, memberKilled, scaleUp, scaleDown) +
		r.table("State, measured: seconds to hand it to a newcomer", []string{stateLarge}, handOver, idleCopy, busyCopy) +
		r.stepCostTable() + r.checkpointTable()
}

// torchrunLoss leaves out the time in saves, which is as much again as the work redone.
func (r results) torchrunLoss(fault figure, rate faultRate) (lost samples) {
	for _, pause := range r[stateTorchrun+inPause][fault] {
		if saves := r[stateTorchrun][saveTime]; len(saves) > 0 {
			lost = append(lost, pause+rate.bestInterval(saves.median())/2)
		}
	}
	return lost
}

func (r results) checkpointTable() string {
	var rows [][]string
	for _, rate := range faultRates {
		for _, fault := range faults {
			theirs, ours := r.torchrunLoss(fault, rate), r[stateLarge+timeLost][fault]
			if len(theirs) > 0 && len(ours) > 0 {
				interval := rate.bestInterval(r[stateTorchrun][saveTime].median())
				rows = append(rows, []string{
					rate.name, string(fault), rounded(interval), rounded(interval / 2),
					rounded(theirs.median()), rounded(ours.median()), rounded(theirs.median() / ours.median()),
				})
			}
		}
	}
	return markdown("State, derived: seconds lost for each fault, with checkpoints at their best interval",
		[]string{"a fault every", "fault", "interval", "redone", "torchrun loses", "the driver loses", "ratio"}, rows)
}

// extraTime compares two jobs lap by lap, in per cent.
func (r results) extraTime(of, over string) (extra samples) {
	for lap, seconds := range r[of][stepTime] {
		extra = append(extra, 100*(seconds/r[over][stepTime][lap]-1))
	}
	return extra
}

// interval holds the true median 95 times in 100, if the samples are independent.
func (s samples) interval() (low, high float64) {
	sorted, n := slices.Sorted(slices.Values(s)), float64(len(s))
	outside := max(int(n/2-1.96*math.Sqrt(n)/2)-1, 0)
	return sorted[outside], sorted[len(s)-1-outside]
}

func (s samples) withInterval() string {
	low, high := s.interval()
	return fmt.Sprintf("%+.2f (%+.2f to %+.2f)", s.median(), low, high)
}

func (r results) stepCostTable() string {
	var rows [][]string
	for _, name := range []string{stepsLarge, stepsSmall} {
		for _, c := range contenders {
			seconds, between, extra := r[name+c.row][stepTime], "", ""
			if len(seconds) == 0 {
				continue
			}
			if part := r[name+c.row][betweenSteps]; len(part) > 0 {
				between = rounded(1000 * part.median())
			}
			if c.row != ofBare {
				extra = r.extraTime(name+c.row, name+ofBare).withInterval()
			}
			rows = append(rows, []string{name + c.row, strconv.Itoa(len(seconds)), rounded(1000 * seconds.median()), between, extra})
		}
	}
	return markdown("State, measured: ordinary steps",
		[]string{"case", "laps", "ms a step", string(betweenSteps), "% over bare DDP (95% interval)"}, rows)
}

func (r results) stateTargets() string {
	var rows [][]string
	ratio := func(what string, of, over samples, target string, holds func(float64) bool) {
		if len(of) == 0 || len(over) == 0 {
			return
		}
		// A pause is a difference of two times, so noise can leave nothing of it.
		if min(of.median(), over.median()) <= 0 {
			rows = append(rows, []string{what, "", target, withinNoise})
			return
		}
		value, answer := of.median()/over.median(), ""
		if holds != nil {
			answer = verdict(holds(value))
		}
		rows = append(rows, []string{what, rounded(value), target, answer})
	}
	withinTwice := func(value float64) bool { return value <= 2 }
	for _, fault := range faults {
		ours := r[stateLarge+timeLost][fault]
		ratio(fmt.Sprintf("%s: time lost, torchrun : driver, derived for a fault every %s", fault, targetRate.name),
			r.torchrunLoss(fault, targetRate), ours, "at least 10", func(value float64) bool { return value >= 10 })
		ratio(string(fault)+": pause alone, torchrun : driver", r[stateTorchrun+inPause][fault], r[stateLarge+inPause][fault], "reported", nil)
		ratio(string(fault)+": time lost, driver : torchft, large state", ours, r[torchftLarge+timeLost][fault], "reported", nil)
		ratio(string(fault)+": time lost, driver : torchft, small state",
			r[stateSmall+timeLost][fault], r[torchftSmall+timeLost][fault], "at most 2", withinTwice)
	}
	ratio("hand-over : "+string(idleCopy), r[stateLarge][handOver], r[stateLarge][idleCopy], "at most 2", withinTwice)
	ratio("hand-over : "+string(busyCopy), r[stateLarge][handOver], r[stateLarge][busyCopy], "reported", nil)

	under := func(what, over string, bound float64) {
		extra := r.extraTime(stepsLarge+ofElastic, stepsLarge+over)
		if len(extra) == 0 {
			return
		}
		low, high := extra.interval()
		answer := verdict(high < bound)
		if low < bound && bound <= high {
			answer = withinNoise
		}
		rows = append(rows, []string{what, extra.withInterval(), fmt.Sprint("under ", bound), answer})
	}
	under("ordinary steps: % over bare DDP", ofBare, 1)
	under("ordinary steps: % over torchft", ofTorchft, 0)

	if redone := r[stateTrainer+stepsRedone][scaleDown]; len(redone) > 0 {
		most := slices.Max(redone)
		rows = append(rows, []string{"Trainer's scale-down: most steps redone", fmt.Sprint(most), "none", verdict(most == 0)})
	}
	return markdown("Targets for state", []string{"figure", "value", "target", "holds"}, rows)
}
