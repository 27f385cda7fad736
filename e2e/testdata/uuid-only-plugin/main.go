// A stand-in for HashiCorp's nomad-device-nvidia on a machine without GPUs. Like that plugin,
// it hands over NVIDIA_VISIBLE_DEVICES and nothing else.
package main

import (
	"context"
	"strings"
	"time"

	"nomad-driver-elastic/internal/nomadplugin"
	"nomad-driver-elastic/internal/nomadplugin/schema"
)

type plugin struct{}

func group(model string, ids ...string) nomadplugin.DeviceGroup {
	g := nomadplugin.DeviceGroup{Name: nomadplugin.DeviceName{Vendor: "nvidia", Type: "gpu", Model: model}}
	for _, id := range ids {
		g.Devices = append(g.Devices, nomadplugin.Device{ID: id})
	}
	return g
}

func (plugin) Fingerprint(ctx context.Context, send func([]nomadplugin.DeviceGroup) error) error {
	err := send([]nomadplugin.DeviceGroup{group("whole", "GPU-aa", "GPU-bb"), group("slice", "MIG-cc", "MIG-dd")})
	<-ctx.Done()
	return err
}

func (plugin) Reserve(ids []string) (nomadplugin.Reservation, error) {
	return nomadplugin.Reservation{Env: map[string]string{"NVIDIA_VISIBLE_DEVICES": strings.Join(ids, ",")}}, nil
}

func (plugin) Stats(ctx context.Context, _ time.Duration, _ func([]nomadplugin.DeviceGroupStats) error) error {
	<-ctx.Done()
	return nil
}

func main() {
	nomadplugin.ServeDevice(nomadplugin.Plugin{
		Name:      "nvidia-gpu",
		Version:   "1.0.0",
		Schema:    schema.Object{"enabled": schema.Attr(schema.Bool)},
		Configure: func(nomadplugin.Config) error { return nil },
		Logger:    nomadplugin.NewLogger(),
	}, plugin{})
}
