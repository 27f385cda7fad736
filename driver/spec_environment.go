package driver

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/host/cache"
	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin"
)

// readEnvironment finds what the node has for a task's image and packages.
func (f *facts) readEnvironment(plugin pluginConfig) (err error) {
	f.canMount = sandbox.CanUseImages()
	if f.config.Requirements != "" {
		if f.uv, err = exec.LookPath(cmp.Or(plugin.UV, "uv")); err != nil && plugin.UV != "" {
			return fmt.Errorf("the plugin's uv: %w", err)
		}
	}
	if f.config.Image == "" || len(f.devices.IDs) == 0 {
		return nil
	}
	drivers, found, err := devices.FindDriverFiles(plugin.CDIDirs, f.devices)
	if err == nil && !found && f.devices.Vendor == grant.VendorNVIDIA {
		err = fmt.Errorf("image: %s has no CDI spec to say where NVIDIA's driver is; "+
			"run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml` on this node", strings.Join(plugin.CDIDirs, " or "))
	}
	f.drivers = drivers
	return err
}

// addEnvironment adds what the agent needs in order to prepare the task.
func addEnvironment(spec *api.Spec, plugin pluginConfig, task *nomadplugin.Task, f facts) error {
	if f.config.Image != "" && !f.canMount {
		return errors.New("image: that needs Nomad to run as root, with mount namespaces")
	}
	env := api.Environment{Cache: plugin.cache(), PullEnv: pullEnv(f.environ), Drivers: f.drivers, UV: f.uv}
	// The device plugin has mounted these if it found the device through CDI.
	env.Drivers.Mounts = slices.DeleteFunc(slices.Clone(env.Drivers.Mounts), func(file grant.File) bool {
		return slices.ContainsFunc(spec.Sandbox.Mounts, func(mount sandbox.Mount) bool { return mount.TaskPath == file.Task })
	})
	if f.config.Requirements != "" {
		// Namespaces often share the default user, and an environment is code that its next user runs.
		env.EnvsKind = "envs-" + cache.Name(task.Namespace, fmt.Sprint(f.account.User.UID))
		dir := env.Cache.KindDir(env.EnvsKind)
		spec.Sandbox.Mounts = append(spec.Sandbox.Mounts, sandbox.Mount{HostPath: dir, TaskPath: dir})
		if f.uv != "" && f.canMount {
			env.UV = filepath.Join(env.Cache.Dir, "uv")
			spec.Sandbox.Mounts = append(spec.Sandbox.Mounts, sandbox.Mount{HostPath: f.uv, TaskPath: env.UV, ReadOnly: true})
		}
	}
	spec.Environment = env
	return nil
}

func isProxyVariable(name string) bool { return strings.HasSuffix(strings.ToLower(name), "_proxy") }

// pullEnv is the Nomad client's environment, which credential helpers need, without the cluster's tokens.
func pullEnv(environ []string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		return strings.HasPrefix(entry, "CONSUL_") || strings.HasPrefix(entry, "NOMAD_") || strings.HasPrefix(entry, "VAULT_")
	})
}

// withoutHostVariables drops what Nomad has copied from its own environment, as that describes the
// host's files. The ways to the network and to a package index stay.
func withoutHostVariables(taskEnv map[string]string, environ []string) map[string]string {
	env := maps.Clone(taskEnv)
	maps.DeleteFunc(env, func(name, value string) bool {
		isIndex := strings.Contains(name, "INDEX") && (strings.HasPrefix(name, "UV_") || strings.HasPrefix(name, "PIP_"))
		return !isProxyVariable(name) && !isIndex && slices.Contains(environ, name+"="+value)
	})
	return env
}
