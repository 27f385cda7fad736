package nomadplugin

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"nomad-driver-elastic/internal/nomadplugin/pb"
	"nomad-driver-elastic/internal/nomadplugin/schema"
)

// driverServer translates between Nomad's messages and a Driver.
type driverServer struct {
	pb.UnimplementedDriverServer
	driver     Driver
	taskSchema schema.Object
}

func (s driverServer) TaskConfigSchema(context.Context, *emptypb.Empty) (*pb.SchemaReply, error) {
	return &pb.SchemaReply{Spec: s.taskSchema.Spec()}, nil
}

// Capabilities are those that the Driver interface and Task imply.
func (driverServer) Capabilities(context.Context, *emptypb.Empty) (*pb.CapabilitiesReply, error) {
	return &pb.CapabilitiesReply{Capabilities: &pb.DriverCapabilities{
		SendSignals:           true,
		Exec:                  true,
		NetworkIsolationModes: []pb.NetMode{pb.NetMode_NET_MODE_HOST, pb.NetMode_NET_MODE_GROUP},
	}}, nil
}

func (s driverServer) Fingerprint(_ *emptypb.Empty, stream pb.Driver_FingerprintServer) error {
	return s.driver.Fingerprint(stream.Context(), func(f Fingerprint) error {
		health := pb.Health_HEALTH_UNHEALTHY
		if f.Healthy {
			health = pb.Health_HEALTH_HEALTHY
		}
		return stream.Send(&pb.DriverFingerprint{
			Attributes: encodeAttributes(f.Attributes), Health: health, HealthDescription: f.Description,
		})
	})
}

func (s driverServer) TaskEvents(_ *emptypb.Empty, stream pb.Driver_TaskEventsServer) error {
	return s.driver.TaskEvents(stream.Context(), func(e TaskEvent) error {
		return stream.Send(&pb.TaskEvent{
			TaskId: e.Task.ID, AllocId: e.Task.AllocID, TaskName: e.Task.Name,
			Timestamp: timestamppb.New(e.At), Message: e.Message,
		})
	})
}

func (s driverServer) StartTask(ctx context.Context, args *pb.StartArgs) (*pb.StartReply, error) {
	handle, err := s.driver.StartTask(ctx, decodeTask(args.GetTask()))
	if err != nil {
		return nil, encodeStartError(err)
	}
	// Nomad stores the config that it gets back, so that must be the whole of what it sent.
	return &pb.StartReply{Result: pb.StartResult_START_RESULT_SUCCESS, Handle: &pb.TaskHandle{
		Version: int32(handle.Version), DriverState: handle.State,
		Config: args.GetTask(), State: pb.TaskState_TASK_STATE_RUNNING,
	}}, nil
}

// encodeStartError adds the detail without which Nomad never retries. Nomad ignores the reply's own error fields.
func encodeStartError(err error) error {
	detail := &pb.RecoverableError{Recoverable: errors.As(err, new(RetryableError))}
	failure, detailErr := status.New(codes.FailedPrecondition, err.Error()).WithDetails(detail)
	if detailErr != nil {
		return err
	}
	return failure.Err()
}

func (s driverServer) RecoverTask(_ context.Context, args *pb.RecoverArgs) (*emptypb.Empty, error) {
	stored := args.GetHandle()
	handle := Handle{Version: int(stored.GetVersion()), State: stored.GetDriverState()}
	return emptyReply(s.driver.RecoverTask(decodeTask(stored.GetConfig()), handle))
}

func (s driverServer) WaitTask(ctx context.Context, ref *pb.TaskRef) (*pb.WaitReply, error) {
	exit, err := s.driver.WaitTask(ctx, ref.GetTaskId())
	return &pb.WaitReply{Result: exit.encode(), Err: exit.Message}, encodeError(err)
}

func (s driverServer) StopTask(ctx context.Context, args *pb.StopArgs) (*emptypb.Empty, error) {
	return emptyReply(s.driver.StopTask(ctx, args.GetTaskId(), args.GetTimeout().AsDuration(), args.GetSignal()))
}

func (s driverServer) DestroyTask(ctx context.Context, args *pb.DestroyArgs) (*emptypb.Empty, error) {
	return emptyReply(s.driver.DestroyTask(ctx, args.GetTaskId(), args.GetForce()))
}

func (s driverServer) SignalTask(ctx context.Context, args *pb.SignalArgs) (*emptypb.Empty, error) {
	return emptyReply(s.driver.SignalTask(ctx, args.GetTaskId(), args.GetSignal()))
}

func (s driverServer) InspectTask(ctx context.Context, ref *pb.TaskRef) (*pb.InspectReply, error) {
	found, err := s.driver.InspectTask(ctx, ref.GetTaskId())
	if err != nil {
		return nil, encodeError(err)
	}
	task := &pb.TaskStatus{
		Id: ref.GetTaskId(), Name: found.Name,
		State: pb.TaskState_TASK_STATE_RUNNING, StartedAt: timestamppb.New(found.StartedAt),
	}
	if found.Exit != nil {
		task.State = pb.TaskState_TASK_STATE_EXITED
		task.CompletedAt, task.Result = timestamppb.New(found.EndedAt), found.Exit.encode()
	}
	return &pb.InspectReply{Task: task, Driver: &pb.DriverStatus{Attributes: found.Attributes}}, nil
}

func (s driverServer) TaskStats(args *pb.StatsArgs, stream pb.Driver_TaskStatsServer) error {
	id, interval := args.GetTaskId(), args.GetCollectionInterval().AsDuration()
	return encodeError(s.driver.TaskStats(stream.Context(), id, interval, func(usage TaskUsage) error {
		return stream.Send(&pb.StatsReply{Stats: usage.encode(id)})
	}))
}

func (e Exit) encode() *pb.ExitResult {
	return &pb.ExitResult{ExitCode: int32(e.Code), Signal: int32(e.Signal), OomKilled: e.OutOfMemory}
}

func emptyReply(err error) (*emptypb.Empty, error) { return &emptypb.Empty{}, encodeError(err) }

func encodeError(err error) error {
	if errors.Is(err, ErrTaskNotFound) {
		return status.Error(codes.NotFound, ErrTaskNotFound.Error())
	}
	return err
}
