package driver

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin"
)

// start holds the inputs of launchSpec. None of its paths, users or addresses exists.
type start struct {
	plugin pluginConfig
	task   nomadplugin.Task
	raw    jobspec.Raw
	facts  facts
}

func plainStart() *start {
	s := &start{
		plugin: pluginConfig{Prefix: "elastic", StateDir: "/state"},
		task: nomadplugin.Task{
			Name: "train", Group: "workers", AllocID: "a1", JobID: "job", Namespace: "team", NodeName: "gpu-7",
			AllocDir: "/allocs/a1", Resources: nomadplugin.Resources{MemoryMB: 1, CPUShares: 500},
		},
		raw: jobspec.Raw{Command: "python3", Framework: "torch"},
		facts: facts{
			memberID: "a1-x", address: "192.0.2.7", nic: "eth0",
			account: sandbox.Account{User: sandbox.User{Name: "ada", Home: "/home/ada", UID: 1001}, Switched: true},
		},
	}
	s.plugin.Consul.Enabled = true
	return s
}

func (s *start) spec(t *testing.T) (spec api.Spec, err error) {
	t.Helper()
	if s.facts.config, err = jobspec.Parse(s.raw); err != nil {
		t.Fatal(err)
	}
	return launchSpec(s.plugin, &s.task, s.facts)
}

func (s *start) bridge(ports ...nomadplugin.Port) {
	s.task.Network = nomadplugin.Network{Namespace: "/netns/a1", Ports: ports}
}

var twoGPUs = grant.Devices{Vendor: "nvidia", Type: "gpu", IDs: []string{"0", "1"}}

func TestLaunchSpec(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*start)
		pick   func(api.Spec) []any
		want   []any
	}{
		"the directories": {
			func(*start) {},
			func(s api.Spec) []any { return []any{string(s.Dir), s.WorkDir, s.ScratchDir, s.Task.LogDir} },
			[]any{"/state/a1-x", "/allocs/a1/train", "/allocs/a1/train/tmp/elastic", "/allocs/a1/alloc/logs/train"},
		},
		"a relative work_dir starts in the task's": {
			func(s *start) { s.raw.WorkDir = "local" },
			func(s api.Spec) []any { return []any{s.WorkDir} },
			[]any{"/allocs/a1/train/local"},
		},
		"an absolute work_dir": {
			func(s *start) { s.raw.WorkDir = "/shared" },
			func(s api.Spec) []any { return []any{s.WorkDir} },
			[]any{"/shared"},
		},
		"the task's variables cannot name another job": {
			func(s *start) { s.task.Env = map[string]string{"NOMAD_JOB_ID": "other", "NOMAD_NAMESPACE": "other"} },
			func(s api.Spec) []any { return []any{s.Job} },
			[]any{store.JobID{Namespace: "team", Job: "job"}},
		},
		"the member's place in its job": {
			func(s *start) {
				s.facts.identity.Job, s.facts.identity.AllocIndex = run.JobRef{Version: 4}, 3
				s.facts.identity.Slots = []run.Slot{{Count: 8}}
			},
			func(s api.Spec) []any {
				return []any{s.Self.ID, s.Self.Group, s.Self.Node, s.Self.Job, s.Self.AllocIndex, s.Slots}
			},
			[]any{"a1-x", "workers", "gpu-7", run.JobRef{Version: 4}, 3, []run.Slot{{Count: 8}}},
		},
		"one worker for each device": {
			func(s *start) { s.facts.devices = twoGPUs },
			func(s api.Spec) []any { return []any{s.Task.Workers, s.Self.Workers, s.Self.Devices} },
			[]any{2, 2, []string{"0", "1"}},
		},
		"the operator's credentials go to the agent alone": {
			func(s *start) {
				s.facts.environ = []string{"CONSUL_HTTP_TOKEN=secret", "HOME=/root"}
				s.task.Env = map[string]string{"CONSUL_HTTP_TOKEN": "secret", "HOME": "/root"}
			},
			func(s api.Spec) []any { return []any{s.ClientEnv, s.Task.Env} },
			[]any{
				map[string]string{"CONSUL_HTTP_TOKEN": "secret"},
				map[string]string{"HOME": "/allocs/a1/train", "USER": "ada", "LOGNAME": "ada"},
			},
		},
		"a user with a home keeps it": {
			func(s *start) { s.facts.account.OwnsHome = true },
			func(s api.Spec) []any { return []any{s.Task.Env["HOME"]} },
			[]any{"/home/ada"},
		},
		"secrets are hidden": {
			func(s *start) {
				s.plugin.Nomad.TokenFile, s.facts.environ = "/nomad.token", []string{"CONSUL_CLIENT_KEY=/consul.key"}
			},
			func(s api.Spec) []any { return []any{s.Sandbox.Hidden} },
			[]any{[]string{"/state", "/allocs", "/nomad.token", "/consul.key"}},
		},
		"only what the node can enforce": {
			func(s *start) {
				s.facts.cgroups = sandbox.CgroupPlan{
					Cgroups: sandbox.Cgroups{Scope: "/scope"}, Controllers: []string{"memory", "devices"},
				}
				s.facts.withheldDevices = []devices.Node{{Major: 195, Minor: 2}}
			},
			func(s api.Spec) []any {
				return []any{s.Sandbox.Cgroups.Scope, s.Sandbox.Limits, s.Sandbox.DeniedDevices}
			},
			[]any{"/scope", sandbox.Limits{MemoryBytes: 1 << 20}, []sandbox.DeviceNode{{Major: 195, Minor: 2}}},
		},
		"a device without write permission": {
			func(s *start) {
				s.task.Devices = []nomadplugin.DeviceNode{{HostPath: "/a", Permissions: "r"}, {HostPath: "/b"}}
			},
			func(s api.Spec) []any { return []any{s.Sandbox.Devices} },
			[]any{[]sandbox.Device{{HostPath: "/a", ReadOnly: true}, {HostPath: "/b"}}},
		},
		"the host's network": {
			func(s *start) { s.task.Network.Ports = []nomadplugin.Port{{Number: 20000}} },
			func(s api.Spec) []any { return []any{s.Self.Address, s.Task.Interface, s.Task.Bridged, s.MappedPorts} },
			[]any{"192.0.2.7", "eth0", false, []int(nil)},
		},
		"a bridge maps only the ports that keep their number": {
			func(s *start) {
				s.raw.Framework = "none"
				s.bridge([]nomadplugin.Port{{Number: 20000}, {Number: 20001, To: 80}, {Number: 20002, To: 20002}}...)
			},
			func(s api.Spec) []any { return []any{s.Task.Interface, s.Task.Bridged, s.MappedPorts} },
			[]any{"", true, []int{20000, 20002}},
		},
		"a static member needs no Consul": {
			func(s *start) {
				s.plugin.Consul.Enabled = false
				s.raw.Framework, s.raw.Paddle = "paddle", &jobspec.Paddle{IPs: []string{"192.0.2.7"}}
			},
			func(s api.Spec) []any { return []any{s.Traits.Static} },
			[]any{true},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := plainStart()
			c.change(s)
			spec, err := s.spec(t)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(c.want, c.pick(spec)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestLaunchSpecRefusals(t *testing.T) {
	for want, change := range map[string]func(*start){
		"the task has only 2 nvidia/gpu": func(s *start) { s.facts.devices, s.raw.NProc = twoGPUs, new(3) },
		"consul { enabled = false }":     func(s *start) { s.plugin.Consul.Enabled = false },
		"without mapped ports":           func(s *start) { s.bridge(nomadplugin.Port{Number: 20000, To: 80}) },
		"a paddle block needs":           func(s *start) { s.raw.Paddle = &jobspec.Paddle{} },
		"propagation_mode":               func(s *start) { s.task.Mounts = []nomadplugin.Mount{{Propagation: "bidirectional"}} },
		"groups disagree":                func(s *start) { s.facts.identity.Conflict = errors.New("groups disagree") },
	} {
		s := plainStart()
		change(s)
		_, err := s.spec(t)
		if err == nil || !strings.Contains(err.Error(), want) || errors.As(err, new(nomadplugin.RetryableError)) {
			t.Errorf("got %v, want %q for good", err, want)
		}
	}
}
