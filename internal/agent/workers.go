package agent

import (
	"context"
	"os"
	"time"

	"nomad-driver-elastic/internal/agent/prepare"
	"nomad-driver-elastic/internal/agent/worker"
	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/host/sandbox"
)

// abandonTime is how long a preparation gets to end. One that waits for another task's lock cannot.
const abandonTime = 2 * time.Second

// startWorkers makes the pool at once for a task that needs no preparing, so that a mistake in its
// jobspec fails the start itself.
func (a *agent) startWorkers(stdout, stderr *os.File) error {
	spec := &a.spec
	newPool := func(task framework.Task) (*worker.Pool, error) {
		command := sandbox.Command{Argv: []string{task.Config.Command}, Dir: spec.WorkDir, Env: []string{"PATH=" + task.Env["PATH"]}}
		if err := a.sandbox.Check(command); err != nil {
			return nil, err
		}
		return worker.NewPool(worker.Config{
			Task: task, Traits: spec.Traits, Sandbox: a.sandbox, WorkDir: spec.WorkDir, ScratchDir: spec.ScratchDir,
			Stdout: stdout, Stderr: stderr, MappedPorts: spec.MappedPorts, Notify: a.events.add, Changed: a.workers.changed,
		})
	}
	if !spec.Task.Config.NeedsPreparing() {
		pool, err := newPool(spec.Task)
		a.workers.finish(pool, err)
		return err
	}

	ctx, cancel := context.WithCancel(context.Background())
	preparation, ended := prepare.New(spec, a.sandbox, stderr, a.workers), make(chan struct{})
	go func() {
		defer close(ended)
		var pool *worker.Pool
		task, err := preparation.Do(ctx)
		if err == nil {
			pool, err = newPool(task)
		}
		a.workers.finish(pool, err)
	}()
	a.endPreparation = func() {
		cancel()
		select {
		case <-ended:
			preparation.NoteLastUse()
		case <-time.After(abandonTime):
		}
	}
	return nil
}
