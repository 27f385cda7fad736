package nomadplugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/testing/protocmp"

	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// fixedDriver answers with one error.
type fixedDriver struct {
	Driver
	err error
}

func (d fixedDriver) StartTask(context.Context, *Task) (Handle, error) {
	return Handle{Version: 1, State: []byte("state")}, d.err
}

func (d fixedDriver) WaitTask(context.Context, string) (Exit, error) { return Exit{}, d.err }

func (d fixedDriver) InspectTask(context.Context, string) (TaskStatus, error) {
	return TaskStatus{Exit: &Exit{Code: 9}}, d.err
}

func TestHandleKeepsTheConfigThatTaskLeavesOut(t *testing.T) {
	config := &pb.TaskConfig{Id: "task", ParentJobId: "parent"}
	reply, err := driverServer{driver: fixedDriver{}}.StartTask(t.Context(), &pb.StartArgs{Task: config})
	want := &pb.TaskHandle{Version: 1, DriverState: []byte("state"), Config: config, State: pb.TaskState_TASK_STATE_RUNNING}
	if diff := cmp.Diff(want, reply.GetHandle(), protocmp.Transform()); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestStartErrorSaysWhetherToRetry(t *testing.T) {
	cause := errors.New("why")
	for retry, failure := range map[bool]error{false: cause, true: fmt.Errorf("%w", RetryableError{cause})} {
		_, err := driverServer{driver: fixedDriver{err: failure}}.StartTask(t.Context(), &pb.StartArgs{})
		got, want := status.Convert(err), []any{&pb.RecoverableError{Recoverable: retry}}
		if diff := cmp.Diff(want, got.Details(), protocmp.Transform()); got.Message() != "why" || diff != "" {
			t.Error(err, diff)
		}
	}
}

func TestUnknownTaskKeepsTheTextThatNomadKnows(t *testing.T) {
	server := driverServer{driver: fixedDriver{err: fmt.Errorf("waiting: %w", ErrTaskNotFound)}}
	_, err := server.WaitTask(t.Context(), &pb.TaskRef{})
	if got := status.Convert(err); got.Code() != codes.NotFound || got.Message() != "task not found for given id" {
		t.Error(err)
	}
}

func TestTaskWithAnExitHasExited(t *testing.T) {
	reply, err := driverServer{driver: fixedDriver{}}.InspectTask(t.Context(), &pb.TaskRef{})
	task := reply.GetTask()
	if err != nil || task.GetState() != pb.TaskState_TASK_STATE_EXITED || task.GetResult().GetExitCode() != 9 {
		t.Error(reply, err)
	}
}

func TestCoreSpeedIsTheMeanOfWhatIsKnown(t *testing.T) {
	cores := []*pb.Core{{BaseSpeed: 3000}, {GuessSpeed: 1000}}
	for want, topology := range map[float64]*pb.Topology{
		0: nil, 2000: {Cores: cores}, 500: {Cores: cores, OverrideTotalCompute: 1000},
	} {
		if got := coreMHz(topology); got != want {
			t.Errorf("%v gave %v MHz, want %v", topology, got, want)
		}
	}
}

func TestOnlyMeasuredUsageIsListed(t *testing.T) {
	bare := Usage{UserPercent: 100, SystemPercent: 50}.encode()
	if bare.GetCpu().GetPercent() != 150 || len(bare.GetCpu().GetMeasuredFields()) != 4 ||
		len(bare.GetMemory().GetMeasuredFields()) != 1 {
		t.Error(bare)
	}
	for _, peak := range []uint64{0, 7} {
		got := Usage{Memory: &MemoryUsage{Peak: peak}}.encode().GetMemory()
		if slices.Contains(got.GetMeasuredFields(), pb.MemoryField_MEMORY_FIELD_MAX_USAGE) != (peak > 0) {
			t.Errorf("a peak of %d gave %v", peak, got)
		}
	}
}

func TestDeviceGroupOnTheWire(t *testing.T) {
	got := DeviceGroup{
		Name:       DeviceName{Vendor: "v", Type: "t", Model: "m"},
		Devices:    []Device{{ID: "a", PCIBusID: "0000:c1:00.0"}, {ID: "b", Problem: "lost"}},
		Attributes: map[string]Attribute{"memory": Int(64, "MiB"), "mig": Bool(false), "version": String("12.4")},
	}.encode()
	want := &pb.DeviceGroup{
		Vendor: "v", DeviceType: "t", DeviceName: "m",
		Devices: []*pb.DeviceInstance{
			{Id: "a", Healthy: true, Locality: &pb.Locality{PciBusId: "0000:c1:00.0"}}, {Id: "b", HealthDescription: "lost"},
		},
		Attributes: map[string]*pb.Attribute{
			"memory":  {Value: &pb.Attribute_IntVal{IntVal: 64}, Unit: "MiB"},
			"mig":     {Value: &pb.Attribute_BoolVal{}},
			"version": {Value: &pb.Attribute_StringVal{StringVal: "12.4"}},
		},
	}
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Error(diff)
	}
}

func TestStatHasADenominatorOnlyAsPartOfAWhole(t *testing.T) {
	part, alone := StatValue{Number: 1, OutOf: 4}.encode(), StatValue{}.encode()
	if part.GetIntDenominator().GetValue() != 4 || alone.GetIntDenominator() != nil || alone.GetIntNumerator() == nil {
		t.Error(part, alone)
	}
}
