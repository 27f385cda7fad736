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
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/base/printable"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

const (
	// agentTime bounds a question to an agent, which may be frozen.
	agentTime = 3 * time.Second
	// cleanUpTime is what an agent gets beyond kill_timeout, to leave Consul and flush its logs.
	cleanUpTime = 5 * time.Second
	// maxExitMessage keeps Nomad's own Terminated event short. The event before it has the whole text.
	maxExitMessage = 300
)

// task is one start of a Nomad task.
type task struct {
	handle
	config *pb.TaskConfig
	agent  *api.Client

	// follow starts watching the agent. The result is set when done is closed.
	follow func()
	done   chan struct{}
	result api.Result
}

// adopt is where a started task and a recovered one meet.
func (d *driver) adopt(config *pb.TaskConfig, h handle, client *api.Client) {
	t := &task{handle: h, config: config, agent: client, done: make(chan struct{})}
	t.follow = sync.OnceFunc(func() { go d.supervise(t) })
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tasks[config.GetId()] = t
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
		d.log.Warn("the member stays in Consul until its check expires", "task", t.config.GetId(), "error", err)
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
	client, err := s.consulClient()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), agentTime)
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
	ctx, cancel := context.WithTimeout(ctx, agentTime)
	defer cancel()
	return t.agent.Status(ctx)
}

func (t *task) exitResult() *pb.ExitResult {
	return &pb.ExitResult{ExitCode: int32(t.result.Code), OomKilled: t.result.OutOfMem}
}

func (d *driver) WaitTask(ctx context.Context, ref *pb.TaskRef) (*pb.WaitReply, error) {
	t, err := d.task(ref.GetTaskId())
	if err != nil {
		return nil, err
	}
	if err := t.wait(ctx); err != nil {
		return nil, err
	}
	reply := &pb.WaitReply{Result: t.exitResult()}
	if t.result.Code != 0 {
		reply.Err = printable.Line(fmt.Sprintf("%.*s", maxExitMessage, t.result.Message))
	}
	return reply, nil
}

func (d *driver) StopTask(ctx context.Context, args *pb.StopArgs) (*emptypb.Empty, error) {
	t, err := d.task(args.GetTaskId())
	if err != nil {
		return nil, err
	}
	if signal, err := jobspec.ParseSignal(args.GetSignal()); err == nil && int(signal) != t.StopSignal && !t.ended() {
		d.events.say(t.config, fmt.Sprintf("kill_signal = %q is not used: every rank gets stop_signal = %q",
			args.GetSignal(), unix.SignalName(unix.Signal(t.StopSignal))))
	}
	timeout := args.GetTimeout().AsDuration()
	// The kill is on a timer of its own, as this call is cancelled when the Nomad client restarts.
	deadline, cancel := context.WithTimeout(context.Background(), timeout+cleanUpTime)
	go func() {
		defer cancel()
		if err := t.agent.Stop(deadline, timeout); err != nil && !t.ended() {
			d.log.Warn("asking the agent to stop", "task", t.config.GetId(), "error", err)
		}
		select {
		case <-t.agent.Gone():
		case <-deadline.Done():
			t.agent.Kill()
		}
	}()
	return &emptypb.Empty{}, t.wait(ctx)
}

func (d *driver) DestroyTask(ctx context.Context, args *pb.DestroyArgs) (*emptypb.Empty, error) {
	t, err := d.task(args.GetTaskId())
	if err != nil {
		return nil, err
	}
	if !t.ended() && !args.GetForce() {
		return nil, errors.New("the task is still running")
	}
	t.agent.Kill()
	if err := t.wait(ctx); err != nil {
		return nil, err
	}
	d.mu.Lock()
	delete(d.tasks, args.GetTaskId())
	d.mu.Unlock()
	return &emptypb.Empty{}, os.RemoveAll(string(t.Agent.Dir))
}

func (d *driver) SignalTask(ctx context.Context, args *pb.SignalArgs) (*emptypb.Empty, error) {
	t, err := d.task(args.GetTaskId())
	if err != nil {
		return nil, err
	}
	signal, err := jobspec.ParseSignal(args.GetSignal())
	if err != nil {
		return nil, fmt.Errorf("signal %q: %w", args.GetSignal(), err)
	}
	ctx, cancel := context.WithTimeout(ctx, agentTime)
	defer cancel()
	return &emptypb.Empty{}, t.agent.Signal(ctx, signal)
}

func (d *driver) InspectTask(ctx context.Context, ref *pb.TaskRef) (*pb.InspectReply, error) {
	t, err := d.task(ref.GetTaskId())
	if err != nil {
		return nil, err
	}
	task := &pb.TaskStatus{Id: ref.GetTaskId(), Name: t.config.GetName(), State: pb.TaskState_TASK_STATE_RUNNING, StartedAt: timestamppb.New(t.StartedAt)}
	attributes := map[string]string{"member": t.Member, "agent_pid": strconv.Itoa(t.Agent.Pid)}
	if t.ended() {
		if err := t.wait(ctx); err != nil {
			return nil, err
		}
		task.State, task.CompletedAt, task.Result = pb.TaskState_TASK_STATE_EXITED, timestamppb.New(t.result.At), t.exitResult()
	} else if status, err := t.status(ctx); err != nil {
		attributes["status"] = err.Error()
	} else {
		attributes["status"] = status.Status.Sentence
		attributes["generation"] = strconv.FormatUint(status.Status.Generation, 10)
		attributes["node_rank"] = strconv.Itoa(status.Status.NodeRank)
	}
	return &pb.InspectReply{Task: task, Driver: &pb.DriverStatus{Attributes: attributes}}, nil
}
