// Package driver is the Nomad task driver. It is thin: it checks a task's config, starts an agent
// for it, and passes Nomad's calls on to that agent.
package driver

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"nomad-driver-elastic/internal/base/version"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin"
)

type driver struct {
	log        hclog.Logger
	settings   atomic.Pointer[settings]
	events     eventQueue
	background sync.Once
	// lockedMemory is the limit that agents and workers inherit, in words.
	lockedMemory string

	mu               sync.Mutex
	tasks            map[string]*task
	recoveredDevices map[taskKey]grant.Files
}

// Serve runs the plugin until Nomad ends it. The tasks go on.
func Serve() {
	d := &driver{
		log: nomadplugin.NewLogger(), events: make(eventQueue),
		tasks: map[string]*task{}, recoveredDevices: map[taskKey]grant.Files{},
	}
	d.lockedMemory = raiseLockedMemory()
	nomadplugin.ServeDriver(nomadplugin.Plugin{
		Name: nomadjob.DriverName, Version: version.Version,
		Schema: pluginSchema, Configure: d.configure, Logger: d.log,
	}, taskSchema, d)
}

func raiseLockedMemory() string {
	limit, unlimited := sandbox.RaiseLockedMemory()
	if unlimited {
		return "unlimited"
	}
	return fmt.Sprintf("%d KiB", limit>>10)
}

func (d *driver) task(id string) (*task, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if t := d.tasks[id]; t != nil {
		return t, nil
	}
	return nil, nomadplugin.ErrTaskNotFound
}

// liveTasks returns the tasks whose agents have not ended.
func (d *driver) liveTasks() []*task {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(d.tasks)), (*task).ended)
}
