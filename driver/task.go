package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/base/printable"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin"
)

const (
	// agentTimeout bounds a question to an agent, which may be frozen.
	agentTimeout = 3 * time.Second
	// cleanUpTime is what an agent gets beyond kill_timeout, to leave Consul and flush its logs.
	cleanUpTime = 5 * time.Second
	// maxExitMessage keeps Nomad's own Terminated event short. The event before it has the whole text.
	maxExitMessage = 300
)

// task is one start of a Nomad task.
type task struct {
	handle
	config *nomadplugin.Task
	agent  *api.Client

	// follow starts watching the agent. The result is set when done is closed.
	follow func()
	done   chan struct{}
	result api.Result
}

// adopt adds a task that was started or recovered.
func (d *driver) adopt(config *nomadplugin.Task, h handle, client *api.Client) {
	t := &task{handle: h, config: config, agent: client, done: make(chan struct{})}
	t.follow = sync.OnceFunc(func() { go d.supervise(t) })
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tasks[config.ID] = t
}

func (d *driver) supervise(t *task) {
	defer close(t.done)
	t.agent.Follow(func(event api.Event) { d.events.send(t.config, event) })
	t.result = t.agent.Result()
	// An agent that was killed has cleaned up nothing.
	if err := sandbox.Reclaim(t.Sandbox); err != nil {
		d.events.say(t.config, "Cleaning up after the task: "+err.Error())
	}
	if err := d.withdraw(t); err != nil {
		d.log.Warn("the member stays in Consul until its check expires", "task", t.config.ID, "error", err)
	}
	for _, event := range t.result.Events {
		d.events.send(t.config, event)
	}
	if t.result.Message != "" {
		d.events.say(t.config, t.result.Message)
	}
}

func (d *driver) withdraw(t *task) error {
	s, err := d.currentSettings()
	if err != nil || t.Static {
		return err
	}
	client, err := s.clients.Consul()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), agentTimeout)
	defer cancel()
	return store.Open(client, t.Prefix, t.Job).Withdraw(ctx, t.Member, t.result.KeepRecord)
}

func (t *task) ended() bool {
	select {
	case <-t.agent.Gone():
		return true
	default:
		return false
	}
}

// wait returns when the agent has ended and all that it left is gone.
func (t *task) wait(ctx context.Context) error {
	t.follow()
	select {
	case <-t.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *task) status(ctx context.Context) (api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, agentTimeout)
	defer cancel()
	return t.agent.Status(ctx)
}

func (t *task) exit() nomadplugin.Exit {
	exit := nomadplugin.Exit{Code: t.result.Code, OutOfMemory: t.result.OutOfMem}
	if exit.Code != 0 {
		exit.Message = printable.Line(fmt.Sprintf("%.*s", maxExitMessage, t.result.Message))
	}
	return exit
}

func (d *driver) WaitTask(ctx context.Context, id string) (nomadplugin.Exit, error) {
	t, err := d.task(id)
	if err != nil {
		return nomadplugin.Exit{}, err
	}
	if err := t.wait(ctx); err != nil {
		return nomadplugin.Exit{}, err
	}
	return t.exit(), nil
}

func (d *driver) StopTask(ctx context.Context, id string, timeout time.Duration, killSignal string) error {
	t, err := d.task(id)
	if err != nil {
		return err
	}
	signal, err := jobspec.ParseSignal(killSignal)
	if err == nil && int(signal) != t.StopSignal && !t.ended() {
		d.events.say(t.config, fmt.Sprintf("kill_signal = %q is not used: every rank gets stop_signal = %q",
			killSignal, unix.SignalName(unix.Signal(t.StopSignal))))
	}
	// The kill is on a timer of its own, as this call is cancelled when the Nomad client restarts.
	deadline, cancel := context.WithTimeout(context.Background(), timeout+cleanUpTime)
	go func() {
		defer cancel()
		if err := t.agent.Stop(deadline, timeout); err != nil && !t.ended() {
			d.log.Warn("asking the agent to stop", "task", t.config.ID, "error", err)
		}
		select {
		case <-t.agent.Gone():
		case <-deadline.Done():
			t.agent.Kill()
		}
	}()
	return t.wait(ctx)
}

func (d *driver) DestroyTask(ctx context.Context, id string, force bool) error {
	t, err := d.task(id)
	if err != nil {
		return err
	}
	if !t.ended() && !force {
		return errors.New("the task is still running")
	}
	t.agent.Kill()
	if err := t.wait(ctx); err != nil {
		return err
	}
	d.mu.Lock()
	delete(d.tasks, id)
	d.mu.Unlock()
	return os.RemoveAll(string(t.Agent.Dir))
}

func (d *driver) SignalTask(ctx context.Context, id, name string) error {
	t, err := d.task(id)
	if err != nil {
		return err
	}
	signal, err := jobspec.ParseSignal(name)
	if err != nil {
		return fmt.Errorf("signal %q: %w", name, err)
	}
	ctx, cancel := context.WithTimeout(ctx, agentTimeout)
	defer cancel()
	return t.agent.Signal(ctx, signal)
}

func (d *driver) InspectTask(ctx context.Context, id string) (nomadplugin.TaskStatus, error) {
	t, err := d.task(id)
	if err != nil {
		return nomadplugin.TaskStatus{}, err
	}
	attributes := map[string]string{"member": t.Member, "agent_pid": strconv.Itoa(t.Agent.Pid)}
	found := nomadplugin.TaskStatus{Name: t.config.Name, StartedAt: t.StartedAt, Attributes: attributes}
	if t.ended() {
		if err := t.wait(ctx); err != nil {
			return found, err
		}
		found.Exit, found.EndedAt = new(t.exit()), t.result.At
		return found, nil
	}
	status, err := t.status(ctx)
	if err != nil {
		attributes["status"] = err.Error()
		return found, nil
	}
	attributes["status"] = status.Status.Sentence
	attributes["generation"] = strconv.FormatUint(status.Status.Generation, 10)
	attributes["node_rank"] = strconv.Itoa(status.Status.NodeRank)
	return found, nil
}
