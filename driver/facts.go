package driver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/host/users"
	"nomad-driver-elastic/internal/nomadplugin"
)

const (
	hostResolvConf = "/etc/resolv.conf"
	// upstreamResolvConf names the servers behind systemd-resolved's stub.
	upstreamResolvConf = "/run/systemd/resolve/resolv.conf"
)

// facts is all that launchSpec needs to know beside the task and the plugin's config.
type facts struct {
	// memberID is new for each start.
	memberID string
	// config and devices are parsed first, as they say what else to look up.
	config  jobspec.Config
	devices grant.Devices

	// environ is the plugin's own environment, which is the Nomad client's.
	environ         []string
	account         sandbox.Account
	cgroups         sandbox.CgroupPlan
	withheldDevices []devices.Node
	// canMount, uv and drivers are what the node has for an image and for packages.
	canMount bool
	uv       string
	drivers  devices.DriverFiles
	// The resolvers are read only for a task that may need its own resolv.conf.
	hostResolver, upstreamResolver resolver

	// address is where peers reach the member, and nic the host's interface that holds it, if any.
	address, nic string
	infiniBand   bool
	// workloadIdentity is the token that Nomad made for the task, if the jobspec hands it out.
	workloadIdentity string
	// identity is zero for a static member.
	identity nomadjob.Identity
}

// gatherFacts does all the reading for a start, on this node and from Nomad's API. It changes nothing
// but the claim to a user of the job's own.
func (d *driver) gatherFacts(ctx context.Context, s *settings, task *nomadplugin.Task) (f facts, err error) {
	f.memberID = fmt.Sprintf("%.8s-%.6s", task.AllocID, strings.ToLower(rand.Text()))
	if f.config, err = parseTaskConfig(task.Config); err != nil {
		return f, err
	}
	if f.devices, err = grant.Parse(task.DeviceEnv); err != nil {
		return f, err
	}
	if err := s.prepareStateDir(); err != nil {
		return f, retryable(err)
	}
	if err := f.readHost(s.pluginConfig, task); err != nil {
		return f, err
	}
	if err := f.readEnvironment(s.pluginConfig); err != nil {
		return f, err
	}
	f.workloadIdentity = workloadIdentity(task)
	ctx = client.WithIdentity(ctx, f.workloadIdentity)
	if f.address, err = d.memberAddress(ctx, s, task, f.config); err != nil {
		return f, err
	}
	f.nic, f.infiniBand = interfaceOf(f.address), hasInfiniBand()
	// A task that is static, or that will be refused anyway, must not wait for Nomad's API.
	if draft, refusal := launchSpec(s.pluginConfig, task, f); refusal == nil && !draft.Traits.Static {
		f.identity, err = askNomad(ctx, d, s, task, nomadjob.Identify, task.AllocID)
	}
	return f, err
}

func parseTaskConfig(block []byte) (jobspec.Config, error) {
	var raw jobspec.Raw
	if err := taskSchema.Decode(block, &raw); err != nil {
		return jobspec.Config{}, err
	}
	return jobspec.Parse(raw)
}

func (f *facts) readHost(plugin pluginConfig, task *nomadplugin.Task) error {
	user, err := plugin.Resolve(users.Task{Namespace: task.Namespace, Job: task.JobID, User: task.User}, plugin.claimsDir())
	if errors.Is(err, users.ErrLookup) {
		return retryable(err)
	} else if err != nil {
		return err
	}
	f.environ, f.account = os.Environ(), user.Account()
	f.cgroups = sandbox.PlanCgroups(f.memberID, task.Resources.CoresCgroup, task.Resources.Cores != "")

	var granted []string
	for _, node := range task.Devices {
		granted = append(granted, node.HostPath)
	}
	if f.withheldDevices, err = devices.Withheld(f.devices, granted); err != nil {
		return err
	}
	var denied []devices.Node
	if f.cgroups.FiltersDevices() {
		denied = f.withheldDevices
	}
	f.devices.Numbered = devices.OnlyGPUs(f.devices, denied)

	if needsResolver(task.Network) {
		f.hostResolver, err = readResolver(hostResolvConf)
	}
	if err == nil && needsUpstreamResolver(task.Network, f.hostResolver) {
		f.upstreamResolver, err = readResolver(upstreamResolvConf)
	}
	return err
}

func readResolver(path string) (resolver, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return parseResolver(string(text)), err
}
