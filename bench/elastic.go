package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/dev/devcluster"
)

// elastic is this project's driver, with its default settings.
type elastic struct {
	*trial
	job  *nomad.Job
	warm bool
}

func openElastic(preload bool) func(*trial) (launcher, error) {
	return func(t *trial) (launcher, error) {
		e := newElastic(t, t.args...)
		e.task().Config["np"] = fmt.Sprintf("%d:%d", fullSize-1, fullSize)
		if e.warm = preload; preload {
			e.task().Config["preload"] = []string{t.preload}
		}
		if t.stateful {
			e.keepState()
		}
		return e, nil
	}
}

func newElastic(t *trial, args ...string) *elastic {
	task := nomad.NewTask("train", "elastic").Require(&nomad.Resources{MemoryMB: new(2560)})
	task.Config = map[string]any{"command": t.python(t.environment), "args": args, "framework": t.framework}
	task.Env = t.env()
	group := nomad.NewTaskGroup("workers", 0).AddTask(task)
	// A killed member stays away, as it does under the other launchers.
	group.RestartPolicy = &nomad.RestartPolicy{Attempts: new(0), Mode: new("fail")}
	group.ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
	return &elastic{trial: t, job: nomad.NewBatchJob(t.id, t.id, "global", 50).AddTaskGroup(group)}
}

func (e *elastic) task() *nomad.Task { return e.job.TaskGroups[0].Tasks[0] }

func (e *elastic) keepState() {
	e.task().Config["state"] = []map[string]any{{}}
	e.task().Resources.MemoryMB = new(3072)
	// A member that leaves has this long to finish its step and hand it over.
	e.task().KillTimeout = new(30 * time.Second)
}

func (e *elastic) start(members int) error {
	e.job.TaskGroups[0].Count = &members
	_, _, err := e.cluster.Nomad.Jobs().Register(e.job, nil)
	return err
}

// began is when Nomad began to set up the first task.
func (e *elastic) began() (time.Time, error) {
	var setups []int64
	err := until(e.ctx, 10*time.Second, "task events", func() bool {
		setups = nil
		allocs, _, _ := e.cluster.Nomad.Jobs().Allocations(e.id, false, nil)
		for _, alloc := range allocs {
			for _, state := range alloc.TaskStates {
				if i := slices.IndexFunc(state.Events, func(e *nomad.TaskEvent) bool { return e.Type == nomad.TaskSetup }); i >= 0 {
					setups = append(setups, state.Events[i].Time)
				}
			}
		}
		return len(setups) == fullSize
	})
	if err != nil {
		return time.Time{}, err
	}
	return time.Unix(0, slices.Min(setups)), nil
}

// ready waits for each member's next interpreter, which renames itself after its imports.
func (e *elastic) ready() bool {
	if !e.warm {
		return true
	}
	for _, worker := range e.steps.latest().pids {
		if !slices.ContainsFunc(devcluster.Descendants(parentOf(worker)), func(p devcluster.Process) bool {
			name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", p.Pid))
			return strings.TrimSpace(string(name)) == "elastic-warm"
		}) {
			return false
		}
	}
	return true
}

func (e *elastic) tend() {}

func (e *elastic) victim(w *world) int { return w.pids[w.size-1] }

func (e *elastic) addMember() error { return e.scaleBy(1) }

func (e *elastic) scaleBy(members int) error {
	group := e.job.TaskGroups[0]
	*group.Count += members
	_, _, err := e.cluster.Nomad.Jobs().Scale(e.id, *group.Name, group.Count, "", false, nil, nil)
	return err
}

func (e *elastic) close() error {
	_, _, err := e.cluster.Nomad.Jobs().Deregister(e.id, true, nil)
	return errors.Join(err, until(e.ctx, time.Minute, "end of the job", func() bool {
		return !slices.ContainsFunc(e.cluster.Processes(), func(p devcluster.Process) bool { return p.AgentOf() != "" })
	}))
}
