package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// handleVersion is the format of handle. Every later release must read every earlier one.
const handleVersion = 1

// handle is what Nomad keeps for a task, and gives back after a restart. It holds no secret.
type handle struct {
	Agent   api.Ref      `json:"agent"`
	Sandbox sandbox.Spec `json:"sandbox"`
	Job     store.JobID  `json:"job"`
	Prefix  string       `json:"prefix"`
	Member  string       `json:"member"`
	// Static is true for a member that has nothing in Consul.
	Static     bool      `json:"static,omitempty"`
	StopSignal int       `json:"stop_signal"`
	StartedAt  time.Time `json:"started_at"`
}

func (h handle) encode(config *pb.TaskConfig) (*pb.TaskHandle, error) {
	state, err := json.Marshal(h)
	return &pb.TaskHandle{Version: handleVersion, Config: config, State: pb.TaskState_TASK_STATE_RUNNING, DriverState: state}, err
}

func decodeHandle(stored *pb.TaskHandle) (h handle, err error) {
	if stored.GetVersion() != handleVersion {
		return h, fmt.Errorf("the task's handle has format %d, and this release reads %d", stored.GetVersion(), handleVersion)
	}
	if err = json.Unmarshal(stored.GetDriverState(), &h); err == nil && (h.Agent.Dir == "" || h.Member == "") {
		err = errors.New("it names no agent")
	}
	if err != nil {
		return h, fmt.Errorf("the task's handle is damaged: %w", err)
	}
	return h, nil
}

// RecoverTask succeeds for an agent that has ended too, so that its result is still reported.
func (d *driver) RecoverTask(_ context.Context, args *pb.RecoverArgs) (*emptypb.Empty, error) {
	config := args.GetHandle().GetConfig()
	if _, err := d.task(config.GetId()); err == nil {
		return &emptypb.Empty{}, nil
	}
	h, err := decodeHandle(args.GetHandle())
	if err != nil {
		return nil, err
	}
	d.adopt(config, h, api.Attach(h.Agent))
	return &emptypb.Empty{}, nil
}
