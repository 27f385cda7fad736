package driver

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/nomadplugin"
)

// launchSpec computes all that a task's agent needs, or says why the task cannot run. It does no I/O.
func launchSpec(plugin pluginConfig, task *nomadplugin.Task, f facts) (spec api.Spec, err error) {
	spec = api.Spec{
		Dir: api.StateDir(filepath.Join(plugin.StateDir, f.memberID)),
		// The task's environment has these too, but a jobspec can overwrite them there.
		Job:    store.JobID{Namespace: task.Namespace, Job: task.JobID},
		Prefix: plugin.Prefix, Consul: plugin.Consul.Settings, Nomad: plugin.Nomad.Settings, ClientEnv: clientEnv(f.environ),
		Identity: f.workloadIdentity, QuotaFile: plugin.quotaFile(),
		StdoutPath: task.StdoutPath, StderrPath: task.StderrPath,
		MappedPorts: mappedPorts(task.Network),
		Slots:       f.identity.Slots,
	}
	if spec.Sandbox, err = sandboxSpec(plugin, task, f); err != nil {
		return api.Spec{}, err
	}
	if err := addEnvironment(&spec, plugin, task, f); err != nil {
		return api.Spec{}, err
	}
	env := task.Env
	if f.config.Image != "" {
		env, f.account.OwnsHome = withoutHostVariables(env, f.environ), false
	}
	if spec.Hook = slices.Contains(f.identity.Hooks, task.Name); spec.Hook {
		f.config = asHook(f.config)
	}
	spec.ScratchDir = filepath.Join(spec.Sandbox.TaskDir, "tmp", "elastic")
	spec.WorkDir = f.config.WorkDir
	if !filepath.IsAbs(spec.WorkDir) {
		spec.WorkDir = filepath.Join(spec.Sandbox.TaskDir, spec.WorkDir)
	}

	spec.Task = framework.Task{
		Config: f.config, Job: task.JobID, Devices: f.devices,
		Env:     f.account.TaskEnv(spec.Sandbox.TaskDir, env, f.environ),
		LogDir:  filepath.Join(task.AllocDir, "alloc", "logs", task.Name),
		Address: f.address, Bridged: task.Network.Namespace != "", InfiniBand: f.infiniBand,
	}
	if len(spec.Sandbox.DeniedDevices) > 0 {
		spec.Task.OwnHostID = f.memberID
	}
	if !spec.Task.Bridged {
		spec.Task.Interface = cmp.Or(f.config.Interface, f.nic)
	}
	if spec.Task.Workers, err = f.devices.Workers(f.config.NProc, f.config.ShareDevices); err != nil {
		return api.Spec{}, err
	}
	if spec.Traits, err = framework.Inspect(spec.Task); err != nil {
		return api.Spec{}, err
	}
	if spec.Hook {
		spec.Traits = framework.Traits{Static: true, Tolerance: run.TolerateNothing, ToleranceSetting: "a lifecycle hook"}
	}
	if spec.Traits.Static && f.config.State != nil {
		return api.Spec{}, errors.New("state: a job with paddle { ips } has one generation, and no members that could keep its state")
	}
	if !spec.Traits.Static && !plugin.Consul.Enabled {
		return api.Spec{}, errors.New(
			"the plugin has consul { enabled = false }, so only a job with paddle { ips } can run here")
	}
	spec.Self = profile(task, f, spec)
	return spec, f.identity.Conflict
}

// asHook makes a task one plain process, whatever it has copied from the group's main task.
func asHook(config jobspec.Config) jobspec.Config {
	config.Framework, config.Paddle, config.DIEngine, config.NProc = "none", nil, nil, 1
	config.Policy.NP, config.Policy.Step, config.State = run.NP{}, 1, nil
	return config
}

func profile(task *nomadplugin.Task, f facts, spec api.Spec) run.Profile {
	policy := spec.Traits.Apply(spec.Task.Config.Policy)
	return run.Profile{
		ID: f.memberID, Alloc: task.AllocID, Group: task.Group, Task: task.Name, Node: task.NodeName,
		Job: f.identity.Job, AllocIndex: f.identity.AllocIndex,
		Role: f.config.Role, Address: f.address, Workers: spec.Task.Workers,
		DeviceType: f.devices.Type, Devices: f.devices.IDs, Auxiliary: spec.Traits.Auxiliary, Policy: policy,
	}
}

// clientEnv picks the operator's variables that configure Consul's and Nomad's clients.
func clientEnv(environ []string) map[string]string {
	env := map[string]string{}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(name, "CONSUL_") || strings.HasPrefix(name, "NOMAD_") ||
			strings.HasPrefix(name, "SSL_CERT_") {
			env[name] = value
		}
	}
	return env
}

// secretFiles returns the files that workers must not read.
func secretFiles(plugin pluginConfig, environ []string) []string {
	env := clientEnv(environ)
	dockerConfig := ""
	for _, entry := range environ {
		if dir, found := strings.CutPrefix(entry, "DOCKER_CONFIG="); found && dir != "" {
			dockerConfig = filepath.Join(dir, "config.json")
		}
	}
	return slices.DeleteFunc([]string{
		plugin.Consul.TokenFile, plugin.Consul.KeyFile, plugin.Nomad.TokenFile, plugin.Nomad.KeyFile,
		env[consul.HTTPTokenFileEnvName], env[consul.HTTPClientKey], env["NOMAD_CLIENT_KEY"], dockerConfig,
	}, func(path string) bool { return path == "" })
}
