// Package devcluster runs real Consul, a Nomad server and Nomad clients on loopback, with the plugins loaded.
// It serves elastic dev, the demo and the tests.
package devcluster

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"nomad-driver-elastic/internal/dev/toolchain"
)

// Options describe a cluster. The fields that hold configuration are HCL.
type Options struct {
	Tools toolchain.Tools
	// Clients is 1 if unset.
	Clients int
	// Root runs the Nomad clients as root, each in its own mount, pid and cgroup namespaces. Otherwise nothing runs as root.
	Root bool
	// Secure turns on ACLs and mutual TLS, and gives the driver tokens with exactly these policies.
	Secure *Policies
	// ConsulConfig and ServerConfig are added to the configuration of Consul and of the Nomad server.
	ConsulConfig, ServerConfig string
	// Client applies to every client. EachClient may then change it for one.
	Client     ClientOptions
	EachClient func(client *Client, options *ClientOptions)
}

// Cluster is a running cluster.
type Cluster struct {
	// Dir holds all the cluster's files.
	Dir string
	// Nomad and Consul may do anything.
	Nomad  *nomad.Client
	Consul *consul.Client
	// NomadAddr and ConsulAddr are URLs. DNSAddr is host:port.
	NomadAddr, ConsulAddr, DNSAddr string
	// Credentials is nil unless the cluster is Secure.
	Credentials *Credentials
	Clients     []*Client
	Tools       toolchain.Tools

	options Options
	ports   *portBlock
	// servers is the machine of Consul and the Nomad server.
	servers        *Machine
	consulConfig   ConsulConfig
	serverConfig   ServerConfig
	consul, server *Daemon
}

// Start returns once every client is ready for elastic tasks. The context bounds only the start.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	c := &Cluster{options: options, Tools: options.Tools}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	if err := c.prepare(); err != nil {
		return err
	}
	servers, serversCtx := errgroup.WithContext(ctx)
	servers.Go(func() error { return c.StartConsul(serversCtx) })
	servers.Go(func() error { return c.StartServer(serversCtx) })
	if err := servers.Wait(); err != nil {
		return err
	}
	for index := range max(c.options.Clients, 1) {
		if err := c.addClient(index); err != nil {
			return err
		}
	}
	clients, clientsCtx := errgroup.WithContext(ctx)
	for _, client := range c.Clients {
		clients.Go(func() error { return client.Start(clientsCtx) })
	}
	return clients.Wait()
}

func (c *Cluster) prepare() (err error) {
	if c.Dir, err = TempDir(); err != nil {
		return err
	}
	if err := InstallPlugins(c.Tools.Plugins, c.PluginDir()); err != nil {
		return err
	}
	if c.ports, err = claimPorts(); err != nil {
		return err
	}
	if c.servers, err = NewMachine(Isolation{}); err != nil {
		return err
	}
	scheme := "http://"
	if c.options.Secure != nil {
		scheme = "https://"
		if c.Credentials, err = newCredentials(c.Dir); err != nil {
			return err
		}
	}
	c.consulConfig = ConsulConfig{
		Name: "consul", Dir: filepath.Join(c.Dir, "consul"), Address: "127.0.0.1", Servers: 1, TLS: c.Credentials,
		HTTP: c.ports.take(), DNS: c.ports.take(), Serf: c.ports.take(), RPC: c.ports.take(),
	}
	c.serverConfig = ServerConfig{c.nomadAgent("server", c.ports)}
	c.ConsulAddr, c.DNSAddr = scheme+loopback(c.consulConfig.HTTP), loopback(c.consulConfig.DNS)
	c.NomadAddr = scheme + loopback(c.serverConfig.HTTP)
	return c.connect()
}

func (c *Cluster) nomadAgent(name string, ports *portBlock) NomadAgent {
	return NomadAgent{
		Name: name, Dir: filepath.Join(c.Dir, name), Address: "127.0.0.1", Consul: loopback(c.consulConfig.HTTP), TLS: c.Credentials,
		HTTP: ports.take(), RPC: ports.take(), Serf: ports.take(),
	}
}

func (c *Cluster) connect() (err error) {
	nomadConfig := &nomad.Config{Address: c.NomadAddr, TLSConfig: &nomad.TLSConfig{}}
	consulConfig := &consul.Config{Address: c.ConsulAddr, Scheme: "http"}
	if k := c.Credentials; k != nil {
		nomadConfig.SecretID = k.NomadAdminToken
		nomadConfig.TLSConfig = &nomad.TLSConfig{CACert: k.CAFile, ClientCert: k.CertFile, ClientKey: k.KeyFile}
		consulConfig.Token = k.ConsulAdminToken
		consulConfig.TLSConfig = consul.TLSConfig{CAFile: k.CAFile, CertFile: k.CertFile, KeyFile: k.KeyFile}
	}
	if c.Nomad, err = nomad.NewClient(nomadConfig); err != nil {
		return err
	}
	c.Consul, err = consul.NewClient(consulConfig)
	return err
}

// PluginDir is the clients' plugin_dir. Replace a file there by renaming, as it may be a hard link.
func (c *Cluster) PluginDir() string { return filepath.Join(c.Dir, "plugins") }

// Env returns the variables that point the nomad, consul and elastic commands at the cluster.
func (c *Cluster) Env() []string {
	env := []string{"NOMAD_ADDR=" + c.NomadAddr, "CONSUL_HTTP_ADDR=" + c.ConsulAddr}
	if k := c.Credentials; k != nil {
		env = append(env, "NOMAD_TOKEN="+k.NomadAdminToken, "CONSUL_HTTP_TOKEN="+k.ConsulAdminToken)
		for _, program := range []string{"NOMAD", "CONSUL"} {
			env = append(env, program+"_CACERT="+k.CAFile, program+"_CLIENT_CERT="+k.CertFile, program+"_CLIENT_KEY="+k.KeyFile)
		}
	}
	return env
}

// ShellExports returns the lines that set a shell up for the cluster, PATH included where the programs were downloaded.
func (c *Cluster) ShellExports() string {
	var text strings.Builder
	for _, entry := range c.Env() {
		name, value, _ := strings.Cut(entry, "=")
		fmt.Fprintf(&text, "  export %s=%s\n", name, shellQuote(value))
	}
	for _, program := range []string{c.Tools.Nomad, c.Tools.Consul} {
		if _, err := exec.LookPath(filepath.Base(program)); err != nil {
			fmt.Fprintf(&text, "  export PATH=%s:\"$PATH\"\n", shellQuote(filepath.Dir(program)))
		}
	}
	return text.String()
}

func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// Environ is this process's environment, pointed at the cluster.
func (c *Cluster) Environ() []string { return append(neutralEnviron(), c.Env()...) }

// Close stops the jobs, kills what is left, and removes the cluster's files.
func (c *Cluster) Close() error {
	if c.server.Running() && len(c.Clients) > 0 {
		c.stopJobs(3 * time.Second)
	}
	var errs []error
	for _, client := range c.Clients {
		errs = append(errs, client.Machine.Close(), client.ports.claim.Close())
	}
	if c.servers != nil {
		errs = append(errs, c.servers.Close())
	}
	if c.ports != nil {
		errs = append(errs, c.ports.claim.Close())
	}
	if err := errors.Join(append(errs, RemoveAll(c.Dir))...); err != nil {
		return fmt.Errorf("cleaning up the cluster: %w", err)
	}
	return nil
}
