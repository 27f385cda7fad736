package driver

import (
	"context"
	"errors"
	"fmt"
	"math"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"nomad-driver-elastic/internal/agent/api/taskexec"
	"nomad-driver-elastic/internal/base/printable"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// maxCheckOutput bounds each stream of a script check. Consul keeps far less.
const maxCheckOutput = 64 << 10

// startCommand runs a command in a task until ctx ends.
func (d *driver) startCommand(ctx context.Context, taskID string, request taskexec.Request) (*taskexec.Session, error) {
	t, err := d.task(taskID)
	if err != nil {
		return nil, err
	}
	conn, err := t.agent.Dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("the member's agent does not answer: %w", err)
	}
	return taskexec.Start(ctx, conn, request)
}

// ExecTask runs a script check.
func (d *driver) ExecTask(ctx context.Context, args *pb.ExecArgs) (*pb.ExecReply, error) {
	timeout := args.GetTimeout().AsDuration()
	if timeout <= 0 {
		timeout = math.MaxInt64
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := d.runCheck(ctx, args)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil, status.Errorf(codes.DeadlineExceeded, "the command did not end within %s", timeout)
	}
	return reply, err
}

func (d *driver) runCheck(ctx context.Context, args *pb.ExecArgs) (*pb.ExecReply, error) {
	session, err := d.startCommand(ctx, args.GetTaskId(), taskexec.Request{Argv: args.GetCommand()})
	if err != nil {
		return nil, err
	}
	// A command that has ended already takes no input, and its result still comes.
	_ = session.Send(taskexec.Input{CloseStdin: true})
	keep := func(kept, more []byte) []byte {
		return append(kept, more[:min(len(more), maxCheckOutput-len(kept))]...)
	}
	reply := &pb.ExecReply{}
	exit, err := session.Receive(func(stdout, stderr []byte) error {
		reply.Stdout, reply.Stderr = keep(reply.Stdout, stdout), keep(reply.Stderr, stderr)
		return nil
	})
	reply.Result = commandResult(exit)
	return reply, err
}

// ExecTaskStreaming is nomad alloc exec.
func (d *driver) ExecTaskStreaming(stream pb.Driver_ExecTaskStreamingServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	setup := first.GetSetup()
	if setup == nil {
		return errors.New("the first message of an exec must name the task and the command")
	}
	session, err := d.startCommand(stream.Context(), setup.GetTaskId(), taskexec.Request{Argv: setup.GetCommand(), TTY: setup.GetTty()})
	if err != nil {
		// Nomad would show an error as "unexpected EOF", so answer as a shell does.
		const cannotRun = 127
		if err := stream.Send(&pb.ExecOutput{Stderr: chunk([]byte(printable.Line(err.Error()) + "\r\n"))}); err != nil {
			return err
		}
		return stream.Send(&pb.ExecOutput{Exited: true, Result: &pb.ExitResult{ExitCode: cannotRun}})
	}
	go forwardInput(stream, session)

	exit, err := session.Receive(func(stdout, stderr []byte) error {
		return stream.Send(&pb.ExecOutput{Stdout: chunk(stdout), Stderr: chunk(stderr)})
	})
	if err != nil {
		return err
	}
	return stream.Send(&pb.ExecOutput{Exited: true, Result: commandResult(exit)})
}

func forwardInput(stream pb.Driver_ExecTaskStreamingServer, session *taskexec.Session) {
	dimension := func(n int32) uint16 { return uint16(min(max(n, 0), math.MaxUint16)) }
	for {
		input, err := stream.Recv()
		if err != nil {
			return
		}
		if session.Send(taskexec.Input{
			Stdin: input.GetStdin().GetData(), CloseStdin: input.GetStdin().GetClose(),
			Rows: dimension(input.GetTtySize().GetHeight()), Columns: dimension(input.GetTtySize().GetWidth()),
		}) != nil {
			return
		}
	}
}

func chunk(data []byte) *pb.ExecChunk {
	if len(data) == 0 {
		return nil
	}
	return &pb.ExecChunk{Data: data}
}

func commandResult(exit taskexec.Exit) *pb.ExitResult {
	return &pb.ExitResult{ExitCode: int32(exit.Code), Signal: int32(exit.Signal), OomKilled: exit.OutOfMemory}
}
