package golden_test

import (
	"os"
	"path/filepath"
	"testing"

	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/testkit/golden"
)

func TestDeviceInventory(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		path := filepath.Join(t.TempDir(), "inventory.json")
		must(t, os.WriteFile(path, r.Read("device/inventory.json"), 0o600))
		nodes, err := devices.Inventory(path).Read()
		must(t, err)
		golden.Whole(t, r.Read("device/inventory.json"), map[string]any{"nodes": nodes}, "format")
	})
}

func TestDeviceGrant(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		stored := r.Read("device/grant.json")
		granted, err := grant.Parse(map[string]string{"ELASTIC_DEVICE_GRANT_0123456789AB": string(stored)})
		must(t, err)
		golden.Whole(t, stored, granted, "format")
	})
}
