package devcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/dev/toolchain"
)

// ClientOptions are one client's settings. The strings are HCL.
type ClientOptions struct {
	// Config is added to the Nomad agent's configuration.
	Config string
	// Driver and Device go inside the config blocks of the two plugins.
	Driver, Device string
	// DriverConsul and DriverNomad replace the insides of the driver's consul and nomad blocks.
	DriverConsul, DriverNomad string
	// DriverCache is added to the driver's cache block.
	DriverCache string
	// PluginDir is a plugin_dir of the client's own, in place of the cluster's.
	PluginDir string
	// FirstRelease leaves out the settings that the first release would refuse.
	FirstRelease bool
	// Env is added to the Nomad agent's environment.
	Env []string
	// Unhealthy lets Start return although the driver is not healthy.
	Unhealthy bool
}

// Client is a Nomad client on a machine of its own.
type Client struct {
	Index int
	// Name is "client-<index>". Dir holds its log and its data.
	Name, Dir, NodeID string
	// SparePort is free for the caller's use.
	SparePort int
	Machine   *Machine
	// Options takes effect at the next Start.
	Options ClientOptions

	cluster *Cluster
	ports   *portBlock
	agent   NomadAgent
	daemon  *Daemon
}

func (c *Cluster) addClient(index int) error {
	ports, err := claimPorts()
	if err != nil {
		return err
	}
	machine, err := NewMachine(Isolation{Root: c.options.Root})
	if err != nil {
		return errors.Join(err, ports.claim.Close())
	}
	agent := c.nomadAgent(fmt.Sprintf("client-%d", index), ports)
	client := &Client{
		Index: index, Name: agent.Name, Dir: agent.Dir, SparePort: ports.take(), Machine: machine, Options: c.options.Client,
		cluster: c, ports: ports, agent: agent,
	}
	c.Clients = append(c.Clients, client)
	if c.options.EachClient != nil {
		c.options.EachClient(client, &client.Options)
	}
	return nil
}

// Start starts the Nomad client with the data and ports that it had, and waits until its driver is healthy.
func (c *Client) Start(ctx context.Context) error {
	cluster := c.cluster
	plugins := cmp.Or(c.Options.PluginDir, cluster.PluginDir())
	_, noDevicePlugin := os.Stat(filepath.Join(plugins, toolchain.DevicePlugin))
	command, err := AgentCommand(cluster.Tools.Nomad, c.Dir, ClientConfig{
		NomadAgent: c.agent, ClientOptions: c.Options, Server: loopback(cluster.serverConfig.RPC), Interface: "lo",
		Plugins: plugins, DevicePlugin: noDevicePlugin == nil, MinPort: c.ports.next, MaxPort: c.ports.last,
	}, c.Options.Config)
	if err != nil {
		return err
	}
	command.Env = append(command.Env, c.Options.Env...)
	if c.daemon, err = c.Machine.Start(command); err != nil {
		return err
	}
	return c.daemon.Await(ctx, "Nomad "+c.Name, func() error {
		// After a restart the server still lists the node as ready, so ask the client too.
		if err := Listening(loopback(c.agent.HTTP)); err != nil {
			return err
		}
		node, err := ReadyNode(cluster.Nomad, c.Name)
		if err != nil {
			return err
		}
		c.NodeID = node.ID
		if c.Options.Unhealthy {
			return nil
		}
		return DriverHealthy(node)
	})
}

// ReadyNode returns the node of that name, once it can take allocations.
func ReadyNode(client *nomad.Client, name string) (*nomad.NodeListStub, error) {
	nodes, _, err := client.Nodes().List(nil)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		if node.Name == name && node.Status == nomad.NodeStatusReady {
			return node, nil
		}
	}
	return nil, fmt.Errorf("the server has no ready node %s", name)
}

// DriverHealthy returns nil if a node's elastic driver is healthy, and otherwise the reason.
func DriverHealthy(node *nomad.NodeListStub) error {
	driver := node.Drivers["elastic"]
	if driver == nil {
		return errors.New("it has no elastic driver")
	}
	if !driver.Healthy {
		return fmt.Errorf("its elastic driver is unhealthy: %s", driver.HealthDescription)
	}
	return nil
}

// Stop ends the Nomad client with a signal, and waits until it is gone. Its tasks run on.
func (c *Client) Stop(sig syscall.Signal) { c.daemon.Stop(sig) }

// Restart stops the Nomad client as a service manager would, and starts it again.
func (c *Client) Restart(ctx context.Context) error {
	c.Stop(syscall.SIGINT)
	return c.Start(ctx)
}

// HTTPPort is where the client serves Nomad's API.
func (c *Client) HTTPPort() int { return c.agent.HTTP }

// Pid is the pid of the Nomad client.
func (c *Client) Pid() int { return c.daemon.Pid }

// PluginPid is the pid of the client's driver plugin, or 0 while it has none.
func (c *Client) PluginPid() int {
	children := Descendants(c.Pid())
	if i := slices.IndexFunc(children, Process.IsPlugin); i >= 0 {
		return children[i].Pid
	}
	return 0
}

// AllocDir is the directory of one of the client's allocations.
func (c *Client) AllocDir(allocID string) string {
	return filepath.Join(c.Dir, "data", "alloc", allocID)
}

// ClientOf returns the client that is a node, or nil.
func (c *Cluster) ClientOf(nodeID string) *Client {
	for _, client := range c.Clients {
		if client.NodeID == nodeID {
			return client
		}
	}
	return nil
}
