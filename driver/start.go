package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/base/printable"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin"
)

// StartTask returns as soon as the agent is up, without waiting for peers.
func (d *driver) StartTask(ctx context.Context, task *nomadplugin.Task) (stored nomadplugin.Handle, err error) {
	s, err := d.currentSettings()
	if err != nil {
		return stored, refuse(task, err)
	}
	if err := d.restoreDevices(task); err != nil {
		return stored, refuse(task, err)
	}
	facts, err := d.gatherFacts(ctx, s, task)
	if err != nil {
		return stored, refuse(task, err)
	}
	spec, err := launchSpec(s.pluginConfig, task, facts)
	if err != nil {
		return stored, refuse(task, err)
	}
	h, err := d.launch(task, spec)
	if err != nil {
		return stored, refuse(task, err)
	}
	return h.encode()
}

// launch starts the agent, and leaves nothing behind if that fails.
func (d *driver) launch(task *nomadplugin.Task, spec api.Spec) (handle, error) {
	if _, err := d.task(task.ID); err == nil {
		return handle{}, fmt.Errorf("task %q was started already", task.ID)
	}
	agent, err := api.Launch(spec)
	if err != nil {
		if cleanUp := errors.Join(sandbox.Reclaim(spec.Sandbox), os.RemoveAll(string(spec.Dir))); cleanUp != nil {
			d.log.Warn("cleaning up after a failed start", "task", task.ID, "error", cleanUp)
		}
		if !errors.Is(err, api.ErrRefused) {
			err = retryable(err)
		}
		return handle{}, err
	}
	h := handle{
		Agent: agent.Ref, Sandbox: spec.Sandbox, Job: spec.Job, Prefix: spec.Prefix, Member: spec.Self.ID,
		Static: spec.Traits.Static, StopSignal: int(spec.Task.Config.StopSignal), StartedAt: time.Now(),
	}
	d.adopt(task, h, agent)
	return h, nil
}

// retryable marks an error that may be gone when Nomad starts the task again.
func retryable(err error) error { return nomadplugin.RetryableError{Err: err} }

// refuse writes why a task does not start into its logs, and returns that as one printable line for Nomad.
func refuse(task *nomadplugin.Task, err error) error {
	reason := printable.Line(err.Error())
	api.LogRefusal(task.AllocDir, task.StdoutPath, task.StderrPath, reason)
	if errors.As(err, new(nomadplugin.RetryableError)) {
		return retryable(errors.New(reason))
	}
	return errors.New(reason)
}
