package driver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// agentSpec turns what Nomad says of a task into what its agent needs, and checks it on the way.
func (d *driver) agentSpec(ctx context.Context, s *settings, task *pb.TaskConfig) (spec api.Spec, err error) {
	var raw jobspec.Raw
	if err := taskSchema.Decode(task.GetMsgpackDriverConfig(), &raw); err != nil {
		return spec, err
	}
	config, err := jobspec.Parse(raw)
	if err != nil {
		return spec, err
	}
	id := fmt.Sprintf("%.8s-%.6s", task.GetAllocId(), strings.ToLower(rand.Text()))
	spec = api.Spec{
		Dir: api.StateDir(filepath.Join(s.StateDir, id)),
		// The task's environment has these too, but a jobspec can overwrite them there.
		Job:    store.JobID{Namespace: task.GetNamespace(), Job: task.GetJobId()},
		Prefix: s.Prefix, Consul: s.Consul.Settings, Nomad: s.Nomad, ClientEnv: clientEnv(),
		StdoutPath: task.GetStdoutPath(), StderrPath: task.GetStderrPath(),
		Task: framework.Task{
			Config: config, Job: task.GetJobId(),
			LogDir: filepath.Join(task.GetAllocDir(), "alloc", "logs", task.GetName()),
		},
	}
	if spec.Task.Devices, err = grant.Parse(task.GetDeviceEnv()); err != nil {
		return spec, err
	}
	if spec.Task.Workers, err = spec.Task.Devices.Workers(config.NProc, config.ShareDevices); err != nil {
		return spec, err
	}
	if err := confine(&spec, s, task, id); err != nil {
		return spec, err
	}
	if err := d.locate(ctx, &spec, s, task); err != nil {
		return spec, err
	}
	if spec.Traits, err = framework.Inspect(spec.Task); err != nil {
		return spec, err
	}
	spec.Self = profile(id, &spec, task)
	if spec.Traits.Static {
		return spec, nil
	}
	if !s.Consul.Enabled {
		return spec, errors.New("the plugin has consul { enabled = false }, so only a job with paddle { ips } can run here")
	}
	var identity nomadjob.Identity
	if err := d.askNomad(ctx, s, task, func(ctx context.Context, client *nomad.Client) (err error) {
		identity, err = nomadjob.Identify(ctx, client, task.GetNamespace(), task.GetAllocId())
		return err
	}); err != nil {
		return spec, err
	}
	spec.Self.Job, spec.Self.AllocIndex, spec.Slots = identity.Job, identity.AllocIndex, identity.Slots
	return spec, identity.Conflict
}

// confine fills in whom the workers run as, and where.
func confine(spec *api.Spec, s *settings, task *pb.TaskConfig, id string) error {
	user, err := sandbox.ResolveUser(task.GetUser(), s.DefaultUser, s.AllowRoot)
	if err != nil {
		return err
	}
	if spec.Sandbox, err = sandboxSpec(task, id, user, s.StateDir); err != nil {
		return err
	}
	spec.Sandbox.Hidden = append(spec.Sandbox.Hidden, s.secretFiles()...)
	spec.Task.Env = spec.Sandbox.TaskEnv(task.GetEnv(), os.Environ())
	spec.ScratchDir = filepath.Join(spec.Sandbox.TaskDir, "tmp", "elastic")
	if spec.WorkDir = spec.Task.Config.WorkDir; !filepath.IsAbs(spec.WorkDir) {
		spec.WorkDir = filepath.Join(spec.Sandbox.TaskDir, spec.WorkDir)
	}
	return nil
}

func profile(id string, spec *api.Spec, task *pb.TaskConfig) run.Profile {
	policy := spec.Task.Config.Policy
	policy.FreeExitCodes, policy.Tolerance, policy.SortByAddress = spec.Traits.FreeExitCodes, spec.Traits.Tolerance, spec.Traits.SortByAddress
	policy.RolesAsWritten = spec.Traits.RolesAsWritten
	return run.Profile{
		ID: id, Alloc: task.GetAllocId(), Group: task.GetTaskGroupName(), Task: task.GetName(), Node: task.GetNodeName(),
		Role: spec.Task.Config.Role, Address: spec.Task.Address, Workers: spec.Task.Workers,
		DeviceType: spec.Task.Devices.Type, Devices: spec.Task.Devices.IDs, Auxiliary: spec.Traits.Auxiliary, Policy: policy,
	}
}
