package nomadplugin

import (
	"context"
	"errors"
	"math"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// ExecCommand is a command to run in a task.
type ExecCommand struct {
	Argv []string
	TTY  bool
}

// ExecInput is one message from the user's terminal. Rows and Columns are 0 unless it was resized.
type ExecInput struct {
	Stdin         []byte
	CloseStdin    bool
	Rows, Columns uint16
}

// ExecOutput is some of what a command wrote.
type ExecOutput struct{ Stdout, Stderr []byte }

// ExecStream connects a command to the user. One goroutine may Receive while another Sends.
type ExecStream interface {
	Receive() (ExecInput, error)
	Send(ExecOutput) error
}

func (s driverServer) ExecTask(ctx context.Context, args *pb.ExecArgs) (*pb.ExecReply, error) {
	timeout := args.GetTimeout().AsDuration()
	if timeout <= 0 {
		timeout = math.MaxInt64
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	output, exit, err := s.driver.ExecTask(ctx, args.GetTaskId(), args.GetCommand())
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil, status.Errorf(codes.DeadlineExceeded, "the command did not end within %s", timeout)
	}
	return &pb.ExecReply{Stdout: output.Stdout, Stderr: output.Stderr, Result: exit.encode()}, encodeError(err)
}

func (s driverServer) ExecTaskStreaming(stream pb.Driver_ExecTaskStreamingServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	setup := first.GetSetup()
	if setup == nil {
		return errors.New("the first message of an exec must name the task and the command")
	}
	command := ExecCommand{Argv: setup.GetCommand(), TTY: setup.GetTty()}
	exit, err := s.driver.ExecTaskStreaming(stream.Context(), setup.GetTaskId(), command, execStream{stream})
	if err != nil {
		return encodeError(err)
	}
	return stream.Send(&pb.ExecOutput{Exited: true, Result: exit.encode()})
}

type execStream struct {
	stream pb.Driver_ExecTaskStreamingServer
}

func (s execStream) Receive() (ExecInput, error) {
	input, err := s.stream.Recv()
	dimension := func(n int32) uint16 { return uint16(min(max(n, 0), math.MaxUint16)) }
	return ExecInput{
		Stdin: input.GetStdin().GetData(), CloseStdin: input.GetStdin().GetClose(),
		Rows: dimension(input.GetTtySize().GetHeight()), Columns: dimension(input.GetTtySize().GetWidth()),
	}, err
}

func (s execStream) Send(output ExecOutput) error {
	return s.stream.Send(&pb.ExecOutput{Stdout: chunk(output.Stdout), Stderr: chunk(output.Stderr)})
}

func chunk(data []byte) *pb.ExecChunk {
	if len(data) == 0 {
		return nil
	}
	return &pb.ExecChunk{Data: data}
}
