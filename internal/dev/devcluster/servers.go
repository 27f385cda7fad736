package devcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
)

const startTimeout = 2 * time.Minute

// Await polls until ready returns nil. It gives up when the program exits, and then shows its log.
func (d *Daemon) Await(ctx context.Context, name string, ready func() error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := ready()
		switch {
		case err == nil:
			return nil
		case !d.Running():
			return fmt.Errorf("%s exited:\n%s", name, Tail(d.Log))
		case errors.Is(ctx.Err(), context.Canceled):
			return ctx.Err()
		case ctx.Err() != nil:
			return fmt.Errorf("%s did not become ready: %w\n%s", name, err, Tail(d.Log))
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// ConsulReady returns nil once an agent has a leader and can hold sessions.
func ConsulReady(client *consul.Client, node string) error {
	checks, _, err := client.Health().Node(node, nil)
	if err != nil {
		return err
	}
	for _, check := range checks {
		if check.CheckID == "serfHealth" && check.Status == consul.HealthPassing {
			return nil
		}
	}
	return fmt.Errorf("%s is not a healthy member yet", node)
}

// ServerReady returns nil once Nomad has its keyring. A client that comes sooner is refused, and waits half a minute.
func ServerReady(client *nomad.Client) error {
	var keyring struct{ Keys []struct{} }
	if _, err := client.Raw().Query("/.well-known/jwks.json", &keyring, nil); err != nil {
		return err
	}
	if len(keyring.Keys) == 0 {
		return errors.New("it has no keyring yet")
	}
	return nil
}

// StartConsul starts Consul with the data and ports that it had.
func (c *Cluster) StartConsul(ctx context.Context) error {
	command, err := AgentCommand(c.Tools.Consul, c.consulConfig.Dir, c.consulConfig, c.options.ConsulConfig)
	if err != nil {
		return err
	}
	if c.consul, err = c.servers.Start(command); err != nil {
		return err
	}
	if err := c.consul.Await(ctx, "Consul", func() error { return ConsulReady(c.Consul, c.consulConfig.Name) }); err != nil {
		return err
	}
	if c.Credentials == nil {
		return nil
	}
	return c.grantConsul()
}

// StopConsul ends Consul with a signal, and waits until it is gone.
func (c *Cluster) StopConsul(sig syscall.Signal) { c.consul.Stop(sig) }

// ConsulPid is the pid of Consul.
func (c *Cluster) ConsulPid() int { return c.consul.Pid }

// WipeConsul kills Consul and removes all its data.
func (c *Cluster) WipeConsul() error {
	c.StopConsul(syscall.SIGKILL)
	return os.RemoveAll(filepath.Join(c.consulConfig.Dir, "data"))
}

// StartServer starts the Nomad server with the data and ports that it had.
func (c *Cluster) StartServer(ctx context.Context) error {
	command, err := AgentCommand(c.Tools.Nomad, c.serverConfig.Dir, c.serverConfig, c.options.ServerConfig)
	if err != nil {
		return err
	}
	if c.server, err = c.servers.Start(command); err != nil {
		return err
	}
	if err := c.server.Await(ctx, "The Nomad server", func() error { return ServerReady(c.Nomad) }); err != nil {
		return err
	}
	if c.Credentials == nil || c.Credentials.NomadDriverToken != "" {
		return nil
	}
	return c.grantNomad()
}

// StopServer ends the Nomad server with a signal, and waits until it is gone.
func (c *Cluster) StopServer(sig syscall.Signal) { c.server.Stop(sig) }
