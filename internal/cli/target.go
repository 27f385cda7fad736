package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"nomad-driver-elastic/internal/base/printable"
	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/cluster/store"
)

// Each of these flags stands in for a variable, so both mean just what they do to nomad and consul.
var targetFlags = []struct{ name, short, variable, usage string }{
	{"namespace", "n", "NOMAD_NAMESPACE", `Nomad namespace, or "*" to list all`},
	{"address", "", "NOMAD_ADDR", "Nomad's address"},
	{"region", "", "NOMAD_REGION", "Nomad region"},
	{"token", "", "NOMAD_TOKEN", "Nomad ACL token"},
	{"ca-cert", "", "NOMAD_CACERT", "CA file for Nomad"},
	{"client-cert", "", "NOMAD_CLIENT_CERT", "client certificate for Nomad"},
	{"client-key", "", "NOMAD_CLIENT_KEY", "client key for Nomad"},
	{"tls-server-name", "", "NOMAD_TLS_SERVER_NAME", "name in Nomad's certificate"},
	{"consul-address", "", "CONSUL_HTTP_ADDR", "Consul's address"},
	{"consul-token", "", "CONSUL_HTTP_TOKEN", "Consul ACL token"},
	{"consul-ca-cert", "", "CONSUL_CACERT", "CA file for Consul"},
	{"consul-client-cert", "", "CONSUL_CLIENT_CERT", "client certificate for Consul"},
	{"consul-client-key", "", "CONSUL_CLIENT_KEY", "client key for Consul"},
	{"consul-tls-server-name", "", "CONSUL_TLS_SERVER_NAME", "name in Consul's certificate"},
	{"prefix", "", "ELASTIC_PREFIX", `the driver's prefix in Consul, if not "` + store.DefaultPrefix + `"`},
}

// completionTime keeps a Tab from hanging the shell.
const completionTime = 2 * time.Second

// target is the cluster that the flags and variables name.
type target struct{ flags *pflag.FlagSet }

func newTarget(flags *pflag.FlagSet) target {
	for _, flag := range targetFlags {
		flags.StringP(flag.name, flag.short, "", fmt.Sprintf("%s ($%s)", flag.usage, flag.variable))
	}
	return target{flags}
}

// given returns a flag's value, or "" if it was left out.
func (t target) given(name string) string { return t.flags.Lookup(name).Value.String() }

// connect makes the clients, and no request.
func (t target) connect() (*remote.Cluster, error) { return t.connectTo("") }

// connectTo is connect with another address for Consul, unless that is empty.
func (t target) connectTo(consulAddress string) (cluster *remote.Cluster, err error) {
	for _, flag := range targetFlags {
		if value := t.given(flag.name); value != "" {
			if err := os.Setenv(flag.variable, value); err != nil {
				return nil, fmt.Errorf("--%s: %w", flag.name, err)
			}
		}
	}
	cluster = &remote.Cluster{
		Namespace: cmp.Or(os.Getenv("NOMAD_NAMESPACE"), nomad.DefaultNamespace),
		Prefix:    strings.Trim(cmp.Or(os.Getenv("ELASTIC_PREFIX"), store.DefaultPrefix), "/"),
	}
	if cluster.Prefix == "" {
		return nil, fmt.Errorf("--prefix %q: want the prefix in the driver's config", os.Getenv("ELASTIC_PREFIX"))
	}
	if cluster.Nomad, err = (client.Settings{}).Nomad(); err != nil {
		return nil, fmt.Errorf("the settings for Nomad: %w", err)
	}
	// As a setting, the token also wins over CONSUL_HTTP_TOKEN_FILE.
	if cluster.Consul, err = (client.Settings{Address: consulAddress, Token: t.given("consul-token")}).Consul(); err != nil {
		return nil, fmt.Errorf("the settings for Consul: %w", err)
	}
	return cluster, nil
}

// job connects for a command that acts on one job.
func (t target) job(name, consulAddress string) (*remote.Cluster, store.JobID, error) {
	cluster, err := t.connectTo(consulAddress)
	switch {
	case err != nil:
		return nil, store.JobID{}, err
	case name == "":
		return nil, store.JobID{}, errors.New("the job's name is empty")
	case cluster.Namespace == nomad.AllNamespacesNamespace:
		return nil, store.JobID{}, fmt.Errorf(`--namespace "*" only lists jobs; name the namespace of job %q`, name)
	}
	return cluster, store.JobID{Namespace: cluster.Namespace, Job: name}, nil
}

// completeJob offers the names of jobs as the first argument.
func (t target) completeJob(cmd *cobra.Command, args []string, typed string) (names []string, _ cobra.ShellCompDirective) {
	cluster, err := t.connect()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
	defer cancel()
	ids, _ := cluster.Recorded(ctx) // a shell has nowhere to show an error
	for _, id := range ids {
		if strings.HasPrefix(id.Job, typed) && printable.Line(id.Job) == id.Job {
			names = append(names, id.Job)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
