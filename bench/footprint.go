package main

import (
	"time"

	"github.com/prometheus/procfs"

	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/host/proc"
)

const mebibyte = 1 << 20

// parentOf returns 0 for a process that has gone.
func parentOf(pid int) int {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	stat, _ := process.Stat()
	return stat.PPID
}

// cpuTime sums the threads' own counters, which are exact, unlike the clock ticks of a process.
func cpuTime(pid int) (total time.Duration) {
	threads, _ := procfs.AllThreads(pid)
	for _, thread := range threads {
		if stat, err := thread.Schedstat(); err == nil {
			total += time.Duration(stat.RunningNanoseconds)
		}
	}
	return total
}

// measureFootprint looks at an agent, and at its warm interpreter, while the job trains.
func (t *trial) measureFootprint(agent int) error {
	began, before := time.Now(), cpuTime(agent)
	if err := pause(t.ctx, idlePeriod); err != nil {
		return err
	}
	t.results.add(t.name, idleCPU, 100*float64(cpuTime(agent)-before)/float64(time.Since(began)))
	for _, process := range devcluster.Descendants(agent) {
		if proc.IsWaitingInterpreter(process.Pid) {
			if err := t.noteMemory(t.name+interpreter, process.Pid); err != nil {
				return err
			}
		}
	}
	return t.noteMemory(t.name, agent)
}

func (t *trial) noteMemory(name string, pid int) error {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return err
	}
	status, err := process.NewStatus()
	if err != nil {
		return err
	}
	t.results.add(name, resident, float64(status.VmRSS)/mebibyte)
	t.results.add(name, unshared, float64(status.RssAnon)/mebibyte)
	return nil
}
