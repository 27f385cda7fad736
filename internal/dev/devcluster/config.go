package devcluster

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/template"
)

// Config is the configuration of one Nomad or Consul agent.
type Config interface {
	template() *template.Template
}

// ConsulConfig describes a Consul agent. Its HTTP and DNS ports are always on loopback.
type ConsulConfig struct {
	Name, Dir, Address   string
	HTTP, DNS, Serf, RPC int
	// Servers is how many servers the cluster has, or 0 for an agent that is not one.
	Servers int
	Join    []string
	TLS     *Credentials
}

// NomadAgent is what a Nomad server and a Nomad client have in common.
type NomadAgent struct {
	Name, Dir, Address string
	HTTP, RPC, Serf    int
	Consul             string
	TLS                *Credentials
}

// ServerConfig describes the one Nomad server.
type ServerConfig struct{ NomadAgent }

// ClientConfig describes a Nomad client and its plugins.
type ClientConfig struct {
	NomadAgent
	ClientOptions
	Server, Interface, Plugins string
	MinPort, MaxPort           int
	DevicePlugin               bool
}

func (ConsulConfig) template() *template.Template { return consulTemplate }
func (ServerConfig) template() *template.Template { return serverTemplate }
func (ClientConfig) template() *template.Template { return clientTemplate }

// AgentCommand writes an agent's configuration into dir, and returns the command that runs it.
// Settings in extra, which is HCL, win over those of config.
func AgentCommand(program, dir string, config Config, extra string) (Command, error) {
	var text strings.Builder
	if err := config.template().Execute(&text, config); err != nil {
		return Command{}, err
	}
	configDir := filepath.Join(dir, "config")
	err := errors.Join(
		os.MkdirAll(dir, 0o755),
		os.MkdirAll(configDir, 0o700),
		os.WriteFile(filepath.Join(configDir, "base.hcl"), []byte(text.String()), 0o600),
		os.WriteFile(filepath.Join(configDir, "extra.hcl"), []byte(extra+"\n"), 0o600))
	flag := "-config="
	if config.template() == consulTemplate {
		flag = "-config-dir="
	}
	// A plugin that is killed leaves its socket behind.
	env := append(neutralEnviron(), "PLUGIN_UNIX_SOCKET_DIR="+dir)
	return Command{Argv: []string{program, "agent", flag + configDir}, Env: env, Log: filepath.Join(dir, "agent.log")}, err
}

// neutralEnviron is this process's environment without what points at another cluster.
func neutralEnviron() []string {
	return append(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "NOMAD_") || strings.HasPrefix(entry, "CONSUL_") || strings.HasPrefix(entry, "VAULT_")
	}), "CHECKPOINT_DISABLE=1")
}

var consulTemplate = template.Must(template.New("consul").Parse(`
node_name            = "{{.Name}}"
data_dir             = {{printf "%q" (print .Dir "/data")}}
bind_addr            = "{{.Address}}"
client_addr          = "127.0.0.1"
server               = {{gt .Servers 0}}
bootstrap_expect     = {{.Servers}}
retry_join           = [{{range .Join}}"{{.}}", {{end}}]
ui                   = true
disable_update_check = true
# These differ from the defaults. Limits and heartbeats do not.
retry_interval       = "1s"  # all agents start at once
disable_host_node_id = true  # and on one host
leave_on_terminate   = false # a restart is to look like a crash
performance { raft_multiplier = {{if eq .Servers 1}}1{{else}}2{{end}} } # the default, 5, adds 5 s or more to each start
ports {
  http     = {{if .TLS}}-1{{else}}{{.HTTP}}{{end}}
  https    = {{if .TLS}}{{.HTTP}}{{else}}-1{{end}}
  dns      = {{.DNS}}
  server   = {{.RPC}}
  serf_lan = {{.Serf}}
  serf_wan = -1
  grpc     = -1
}
{{with .TLS}}
{{.Files}}
verify_incoming = true
verify_outgoing = true
acl {
  enabled        = true
  default_policy = "deny"
  tokens {
    master = "{{.ConsulAdminToken}}"
    agent  = "{{.ConsulAdminToken}}"
  }
}
{{end}}`))

const nomadAgentTemplate = `
name                 = "{{.Name}}"
data_dir             = {{printf "%q" (print .Dir "/data")}}
bind_addr            = "{{.Address}}"
log_level            = "INFO"
disable_update_check = true
ports {
  http = {{.HTTP}}
  rpc  = {{.RPC}}
  serf = {{.Serf}}
}
advertise {
  http = "{{.Address}}"
  rpc  = "{{.Address}}"
  serf = "{{.Address}}"
}
consul {
  address          = "{{.Consul}}"
  auto_advertise   = false # the Consul UI is to show only the jobs
  server_auto_join = false # the server's address is given
  client_auto_join = false
{{- with .TLS}}
  ssl   = true
  token = "{{.ConsulAdminToken}}"
  {{.Files}}
{{- end}}
}
{{with .TLS}}
acl { enabled = true }
tls {
  http                   = true
  rpc                    = true
  verify_server_hostname = true
  verify_https_client    = true
  {{.Files}}
}
{{end}}`

var serverTemplate = template.Must(template.New("server").Parse(nomadAgentTemplate + `
server {
  enabled          = true
  bootstrap_expect = 1
}
`))

var clientTemplate = template.Must(template.New("client").Parse(nomadAgentTemplate + `
plugin_dir = {{printf "%q" .Plugins}}
# Without this, Nomad asks drivers for no resource usage.
telemetry { publish_allocation_metrics = true }
client {
  enabled           = true
  servers           = ["{{.Server}}"]
  network_interface = "{{.Interface}}"

  # Several clients share this host's ports, and jobs that are sized for real machines must be placed.
  min_dynamic_port  = {{.MinPort}}
  max_dynamic_port  = {{.MaxPort}}
  cpu_total_compute = 1000000
  memory_total_mb   = 1000000

  # Keep the logs of finished allocations, however full the disk is.
  gc_max_allocs            = 10000
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100

  # Look for no Docker, cloud or Vault.
  options {
    "driver.allowlist"     = "elastic,raw_exec"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault"
  }
}

plugin "nomad-driver-elastic" {
  config {
    state_dir = {{printf "%q" (print .Dir "/state")}}
{{- if not .FirstRelease}}
    cache {
      dir = {{printf "%q" (print .Dir "/cache")}}
      {{.DriverCache}}
    }
{{- end}}
    consul {
{{- if .DriverConsul}}
      {{.DriverConsul}}
{{- else}}
      address = "{{if .TLS}}https://{{end}}{{.Consul}}"
{{- with .TLS}}
      token = "{{.ConsulDriverToken}}"
      {{.Files}}
{{- end}}
{{- end}}
    }
    nomad {
{{- if .DriverNomad}}
      {{.DriverNomad}}
{{- else}}
      address = "http{{if .TLS}}s{{end}}://{{.Address}}:{{.HTTP}}"
{{- with .TLS}}
      token = "{{.NomadDriverToken}}"
      {{.Files}}
{{- end}}
{{- end}}
    }
    {{.Driver}}
  }
}
{{if .DevicePlugin}}
plugin "nomad-device-elastic" {
  config {
    {{.Device}}
  }
}
{{end}}`))
