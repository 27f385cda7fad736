package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"nomad-driver-elastic/internal/dev/devcluster"
)

// Every host has a network of its own, so all use the usual ports.
const (
	consulAPI           = "127.0.0.1:8500"
	nomadHTTP, nomadRPC = 4646, 4647
)

// host is a Consul server, or a Nomad client with its Consul agent.
type host struct {
	name, address string
	rig           *rig
	machine       *devcluster.Machine
	consul, nomad *devcluster.Daemon
}

func (h *host) isConsulServer() bool { return slices.Contains(h.rig.consulServers, h) }

// powerOn gives the host a fresh machine, on which Consul starts with the data that it had.
func (h *host) powerOn() (err error) {
	isolation := devcluster.Isolation{Root: true}
	if h != h.rig.control {
		isolation.NetNS = h.netnsPath()
	}
	if h.machine, err = devcluster.NewMachine(isolation); err != nil {
		return err
	}
	return h.startConsul()
}

func (h *host) start(program, name string, config func(dir string) devcluster.Config) (*devcluster.Daemon, error) {
	dir := filepath.Join(h.rig.dir, h.name, name)
	command, err := devcluster.AgentCommand(program, dir, config(dir), "")
	if err != nil {
		return nil, err
	}
	return h.machine.Start(command)
}

func (h *host) startConsul() (err error) {
	h.consul, err = h.start(h.rig.tools.Consul, "consul", func(dir string) devcluster.Config {
		config := devcluster.ConsulConfig{
			Name: h.name, Dir: dir, Address: h.address, HTTP: 8500, DNS: 8600, RPC: 8300, Serf: 8301, Join: addresses(h.rig.consulServers),
		}
		if h.isConsulServer() {
			config.Servers = consulServerCount
		}
		return config
	})
	return err
}

func (h *host) startNomad() (err error) {
	h.nomad, err = h.start(h.rig.tools.Nomad, "nomad", func(dir string) devcluster.Config {
		agent := devcluster.NomadAgent{Name: h.name, Dir: dir, Address: h.address, HTTP: nomadHTTP, RPC: nomadRPC, Serf: 4648, Consul: consulAPI}
		if h == h.rig.control {
			return devcluster.ServerConfig{NomadAgent: agent}
		}
		return devcluster.ClientConfig{
			NomadAgent: agent, Server: fmt.Sprintf("%s:%d", bridgeAddress, nomadRPC), Interface: "eth0",
			Plugins: filepath.Join(h.rig.dir, "plugins"), MinPort: 20000, MaxPort: 21000,
		}
	})
	return err
}

func (h *host) awaitConsul(ctx context.Context) error {
	return h.consul.Await(ctx, "Consul on "+h.name, func() error { return devcluster.ConsulReady(h.rig.consul, h.name) })
}

// ready returns nil if the host's Nomad client can run members.
func (h *host) ready() error {
	node, err := devcluster.ReadyNode(h.rig.nomad, h.name)
	if err != nil {
		return err
	}
	if len(h.find(devcluster.Process.IsPlugin)) == 0 {
		return errors.New(h.name + " has no plugin running")
	}
	// Nomad listens only once it has recovered its tasks.
	return errors.Join(devcluster.DriverHealthy(node), devcluster.Listening(fmt.Sprintf("%s:%d", h.address, nomadHTTP)))
}

func (h *host) find(match func(devcluster.Process) bool) []devcluster.Process {
	return slices.DeleteFunc(h.machine.Processes(), func(p devcluster.Process) bool { return !match(p) })
}

func (h *host) agents() []devcluster.Process {
	return h.find(func(p devcluster.Process) bool { return p.AgentOf() != "" })
}

func addresses(hosts []*host) (list []string) {
	for _, h := range hosts {
		list = append(list, h.address)
	}
	return list
}
