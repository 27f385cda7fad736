package driver

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin"
)

func TestDevicesComeBackAfterNomadForgotThem(t *testing.T) {
	name, value := grant.Reservation{Devices: twoGPUs, Files: grant.Files{
		Nodes: []grant.File{{Host: "/dev/a", Task: "/dev/b"}}, Mounts: []grant.File{{Host: "/fw", Task: "/fw", ReadOnly: true}},
	}}.Variable("0")
	volume := nomadplugin.Mount{HostPath: "/srv", TaskPath: "/data"}
	for source, env := range map[string]map[string]string{"the grant": {name: value}, "the handle": nil} {
		d := &driver{recoveredDevices: map[taskKey]grant.Files{}}
		task := &nomadplugin.Task{AllocID: "a1", Name: "train", DeviceEnv: env, Mounts: []nomadplugin.Mount{volume}}
		if env == nil {
			d.rememberDevices(task, sandbox.Spec{
				Devices: []sandbox.Device{{HostPath: "/dev/a", TaskPath: "/dev/b"}},
				Mounts:  []sandbox.Mount{{HostPath: "/srv", TaskPath: "/data"}, {HostPath: "/fw", TaskPath: "/fw", ReadOnly: true}},
			})
		}
		want := []any{
			nil, []nomadplugin.DeviceNode{{HostPath: "/dev/a", TaskPath: "/dev/b", Permissions: "rw"}},
			[]nomadplugin.Mount{volume, {HostPath: "/fw", TaskPath: "/fw", ReadOnly: true}},
		}
		err := d.restoreDevices(task)
		if diff := cmp.Diff(want, []any{err, task.Devices, task.Mounts}); diff != "" {
			t.Errorf("from %s: %s", source, diff)
		}
		other := &nomadplugin.Task{AllocID: "a2", Name: "train"}
		if err := d.restoreDevices(other); err != nil || len(other.Devices) > 0 {
			t.Errorf("another task got %v, %v", other.Devices, err)
		}
	}
}
