package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/dev/devcluster"
)

// useTokens rewrites the first client's consul and nomad blocks, for its next start. Each argument is HCL.
func (c *cluster) useTokens(forConsul, forNomad string) {
	client, files := c.Clients[0], c.Credentials.Files()
	client.Options.DriverConsul = fmt.Sprintf("address = %q\n%s\n%s", c.ConsulAddr, files, forConsul)
	client.Options.DriverNomad = fmt.Sprintf("address = \"127.0.0.1:%d\"\n%s\n%s", client.HTTPPort(), files, forNomad)
}

func (c *cluster) revoke(nomadToken, consulToken string) {
	forNomad, _, err := c.Nomad.ACLTokens().Self(&nomad.QueryOptions{AuthToken: nomadToken})
	must(c.t, err)
	_, err = c.Nomad.ACLTokens().Delete(forNomad.AccessorID, nil)
	must(c.t, err)
	forConsul, _, err := c.Consul.ACL().TokenReadSelf(&consul.QueryOptions{Token: consulToken})
	must(c.t, err)
	_, err = c.Consul.ACL().TokenDelete(forConsul.AccessorID, nil)
	must(c.t, err)
}

func TestRunningJobsFollowRotatedTokens(t *testing.T) {
	t.Parallel()
	policies := documentedPolicies(t)
	c := privateCluster(t, devcluster.Options{Secure: policies})
	issue := func(name string) (nomadToken, consulToken string) {
		forNomad, forConsul := tokensWith(c, name, policies.Nomad, policies.Consul)
		return strings.TrimPrefix(forNomad, "NOMAD_TOKEN="), strings.TrimPrefix(forConsul, "CONSUL_HTTP_TOKEN=")
	}
	dir := openDir(t)
	nomadFile, consulFile := filepath.Join(dir, "nomad.token"), filepath.Join(dir, "consul.token")
	save := func(nomadToken, consulToken string) {
		for path, token := range map[string]string{nomadFile: nomadToken, consulFile: consulToken} {
			must(t, os.WriteFile(path+".new", []byte(token+"\n"), 0o600))
			must(t, os.Rename(path+".new", path))
		}
	}
	j := c.run(spec{Script: untilDone})
	g := j.waitGeneration(0, 1)
	j.runningAlloc()

	t.Log("the tokens in the config give way to files")
	nomadToken, consulToken := issue("second")
	save(nomadToken, consulToken)
	c.useTokens(fmt.Sprintf("token_file = %q", consulFile), fmt.Sprintf("token_file = %q", nomadFile))
	must(t, c.Clients[0].Restart(t.Context()))
	c.revoke(c.Credentials.NomadDriverToken, c.Credentials.ConsulDriverToken)
	j.scale(2)
	grown := j.waitGeneration(g.Number, 2)

	t.Log("the files change")
	save(issue("third"))
	c.revoke(nomadToken, consulToken)
	j.scale(3)
	last := j.waitGeneration(grown.Number, 3)
	if last.Number != 3 || last.Seats[0].Member != g.Seats[0].Member {
		t.Errorf("generation %d has %v", last.Number, last.Seats)
	}
	j.finish()
	j.waitComplete(3)
	j.waitTagged("trainer", 0)
}

func TestWorkloadIdentityNeedsNoTokenOnTheNode(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Secure: documentedPolicies(t)})
	consulToken := fmt.Sprintf("token = %q", c.Credentials.ConsulDriverToken)
	c.useTokens(consulToken, "")
	c.Clients[0].Options.Unhealthy = true
	must(t, c.Clients[0].Restart(t.Context()))
	c.waitDoctor("the driver is unhealthy: cannot use Nomad's API", "the Nomad token was refused")

	c.useTokens(consulToken, "identity_only = true")
	c.Clients[0].Options.Unhealthy = false
	must(t, c.Clients[0].Restart(t.Context()))
	policy := filepath.Join(openDir(t), "policy.hcl")
	must(t, os.WriteFile(policy, []byte(documentedPolicy(t, "Nomad policy")), 0o644))
	c.cli("nomad", "acl", "policy", "apply", "-namespace", "default", "elastic-tasks", policy)
	for _, identity := range []string{"identity { file = true }", "identity { env = true }"} {
		j := c.run(spec{Task: identity, Script: untilDone})
		j.waitGeneration(0, 1)
		j.scale(2)
		j.waitGeneration(1, 2)
	}
	without := c.run(spec{Script: "true"})
	without.waitFailed(1)
	without.waitEvent("the Nomad token was refused", "identity")
}
