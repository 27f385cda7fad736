package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/base/format"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin"
)

// handleVersion is the format that this release writes. Every later release must read every earlier one.
const handleVersion = 1

// handle is what the driver must remember of a task through a restart. Nomad keeps it, as a
// handleV1. It holds no secret.
type handle struct {
	Agent api.Ref
	// Sandbox lets a later driver measure the task, and reclaim what a killed agent left.
	Sandbox sandbox.Spec
	Job     store.JobID
	Prefix  string
	Member  string
	// Static is true for a member that has nothing in Consul.
	Static     bool
	StopSignal int
	StartedAt  time.Time
}

func (h handle) encode() (nomadplugin.Handle, error) {
	state, err := json.Marshal(toV1(h))
	return nomadplugin.Handle{Version: handleVersion, State: state}, err
}

func decodeHandle(stored nomadplugin.Handle) (handle, error) {
	if err := format.Check(stored.Version, handleVersion); err != nil {
		return handle{}, fmt.Errorf("the task's handle cannot be read: %w", err)
	}
	var v1 handleV1
	err := json.Unmarshal(stored.State, &v1)
	if err == nil && (v1.Agent.Dir == "" || v1.Member == "") {
		err = errors.New("it names no agent")
	}
	if err != nil {
		return handle{}, fmt.Errorf("the task's handle is damaged: %w", err)
	}
	return fromV1(v1), nil
}

// RecoverTask succeeds for an agent that has ended too, so that its result is still reported.
func (d *driver) RecoverTask(task *nomadplugin.Task, stored nomadplugin.Handle) error {
	if _, err := d.task(task.ID); err == nil {
		return nil
	}
	h, err := decodeHandle(stored)
	if err != nil {
		return err
	}
	agent := api.Attach(h.Agent)
	d.adopt(task, h, agent)
	d.rememberDevices(task, h.Sandbox)
	if s, err := d.currentSettings(); err == nil {
		// A restart is how a token in the config itself changes. This fails only for an agent that
		// has ended, or is of the first release.
		go func() { _ = agent.Renew(context.Background(), s.clients.Credentials()) }()
	}
	return nil
}
