package device

import (
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/nomadplugin"
)

// Plugin serves Nomad's device API.
type Plugin struct {
	logger hclog.Logger
	// nvidia is passed in so that this package needs no cgo.
	nvidia func(Config) Source
	// inventory is empty when no driver could enforce it.
	inventory devices.Inventory

	mu        sync.Mutex
	catalog   *catalog
	period    time.Duration
	published bool
}

// NewPlugin returns a plugin that waits to be configured.
func NewPlugin(logger hclog.Logger, nvidia func(Config) Source, inventory devices.Inventory) *Plugin {
	return &Plugin{logger: logger, nvidia: nvidia, inventory: inventory}
}

// Configure checks the config block. It touches no hardware.
func (p *Plugin) Configure(given nomadplugin.Config) error {
	config, err := ParseConfig(given.Block)
	if err != nil {
		return err
	}
	host := &kernel{sysDir: "/sys"}
	blocks := blockSource{host, config.Blocks}
	if _, err := blocks.Discover(); err != nil {
		return err
	}
	sources := []Source{blocks}
	if config.NVIDIA {
		sources = append(sources, p.nvidia(config))
	}
	if config.CDI {
		sources = append(sources, cdiSource{host, config.CDIDirs, config.NVIDIA})
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.catalog, p.period = &catalog{sources: sources}, config.Period
	return nil
}

func (p *Plugin) configured() (*catalog, time.Duration, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.catalog == nil {
		return nil, 0, errors.New("the plugin has not been configured")
	}
	return p.catalog, p.period, nil
}

// publish tells the driver which nodes to keep from tasks.
func (p *Plugin) publish(nodes []devices.Node) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.inventory == "" || len(nodes) == 0 && !p.published {
		return nil
	}
	p.published = true
	return p.inventory.Write(nodes)
}

// Close removes the inventory, if this process wrote it.
func (p *Plugin) Close() error { return p.publish(nil) }
