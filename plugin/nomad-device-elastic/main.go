// Command nomad-device-elastic is a Nomad device plugin for GPUs and other accelerators.
package main

import (
	"fmt"
	"os"

	"nomad-driver-elastic/internal/base/version"
	"nomad-driver-elastic/internal/device"
	"nomad-driver-elastic/internal/device/nvidia"
	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/nomadplugin"
)

const name = "nomad-device-elastic"

func main() {
	if !nomadplugin.LaunchedByNomad(os.Getenv) {
		fmt.Printf("%s %s is a Nomad plugin: put it in the client's plugin_dir.\n", name, version.Version)
		return
	}
	if err := serve(); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}

func serve() error {
	// Only a driver that is root can keep a task from a device.
	var inventory devices.Inventory
	if os.Geteuid() == 0 {
		var err error
		if inventory, err = devices.ClientInventory(); err != nil {
			return err
		}
	}
	logger := nomadplugin.NewLogger()
	plugin := device.NewPlugin(logger, nvidia.New, inventory)
	nomadplugin.ServeDevice(nomadplugin.Plugin{
		Name:      name,
		Version:   version.Version,
		Schema:    device.Schema,
		Configure: plugin.Configure,
		Logger:    logger,
	}, plugin)
	return plugin.Close()
}
