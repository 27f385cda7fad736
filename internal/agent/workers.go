package agent

import (
	"context"
	"os"
	"time"

	"nomad-driver-elastic/internal/agent/prepare"
	"nomad-driver-elastic/internal/agent/state"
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
			State: a.workers.keeper,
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

// openKeeper comes before the task is prepared, as a member can take over a leaver's state meanwhile.
func (a *agent) openKeeper() (err error) {
	spec := &a.spec
	if spec.Task.Config.State == nil {
		return nil
	}
	a.workers.keeper, err = state.Open(state.Config{
		Settings: *spec.Task.Config.State, Namespace: spec.Job.Namespace, Job: spec.Job.Job, Address: spec.Self.Address,
		Workers: spec.Task.Workers, StopGrace: spec.Self.Policy.StopGrace, ScratchDir: spec.ScratchDir,
		InImage: spec.Task.Config.Image != "", Host: a.sandbox, Notify: a.events.add, Changed: a.workers.changed,
	})
	if err == nil {
		spec.Self.Peer = a.workers.keeper.Peer()
	}
	return err
}
