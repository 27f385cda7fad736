package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// documentedPolicy returns the block of docs/install.md whose first line is a comment with this title.
func documentedPolicy(t *testing.T, title string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(repo, "docs", "install.md"))
	must(t, err)
	block := regexp.MustCompile("(?s)```hcl\n# " + title + "\n(.*?)```").FindSubmatch(page)
	if block == nil {
		t.Fatalf("docs/install.md has no block titled %q", title)
	}
	return string(block[1])
}

func documentedPolicies(t *testing.T) *devcluster.Policies {
	return &devcluster.Policies{Consul: documentedPolicy(t, "Consul policy"), Nomad: documentedPolicy(t, "Nomad policy")}
}

// The example trains, grows, loses its coordinator and shrinks, for a user who has the policies of docs/cli.md.
func TestExampleTrainsUnderACLsAndTLS(t *testing.T) {
	t.Parallel()
	heavy(t)
	c := privateCluster(t, devcluster.Options{Clients: 2, Root: true, Secure: documentedPolicies(t)})
	forNomad, forConsul := tokensWith(c, "user", `namespace "default" { policy = "write" } node { policy = "read" }`, `key_prefix "elastic/" { policy = "write" }`)
	elastic := func(args ...string) *invocation { return c.elastic(args...).with(forNomad, forConsul) }
	j := c.example("pytorch/batch.nomad.hcl", "python="+pythonEnv(t, "torch"), "checkpoints="+openDir(t), "steps=1000000")
	trainsOn := func(members, starts int) {
		t.Helper()
		eventually(t, fmt.Sprintf("start %d, on %d members", starts, members), func() error {
			began := regexp.MustCompile(`ing at step \d+ on (\d+) workers`).FindAllStringSubmatch(elastic("logs", j.ID).prints(), -1)
			if len(began) < starts || began[len(began)-1][1] != strconv.Itoa(members) {
				return fmt.Errorf("they were %q", began)
			}
			return nil
		})
	}
	trainsOn(2, 1)
	elastic("scale", j.ID, "3").prints("training with 3 members")
	trainsOn(3, 2)
	record, err := j.record()
	must(t, err)
	j.signalMember(record.Generation.Seats[record.Generation.NodeRank(record.Coordinator.Member)].Alloc, syscall.SIGKILL)
	trainsOn(3, 3)
	elastic("scale", j.ID, "2").prints("training with 2 members")
	trainsOn(2, 4)
	elastic("status", j.ID).prints("training", "0 of 3 used")
	if text := elastic("doctor").prints("2 of 2 nodes can run"); strings.Contains(text, "without a token") {
		t.Errorf("Consul has ACLs, yet:\n%s", text)
	}
}

func TestDocumentedPoliciesSufficeUnderACLsAndTLS(t *testing.T) {
	t.Parallel()
	policies := documentedPolicies(t)
	if hinted := store.Policy(store.DefaultPrefix); strings.Join(strings.Fields(policies.Consul), " ") != hinted {
		t.Errorf("errors name the policy %s, and the docs %s", hinted, policies.Consul)
	}
	c := privateCluster(t, devcluster.Options{Clients: 2, Secure: policies})
	j := c.run(spec{Count: 2, Config: `np = "1:3"`, Script: `env >> "$SHARED/env"; ` + untilDone})
	j.waitGeneration(0, 2)
	j.scale(3)
	g := j.waitGeneration(1, 3)
	j.waitMembersHeld(3)

	record, err := j.record()
	must(t, err)
	j.signalMember(g.Seats[g.NodeRank(record.Coordinator.Member)].Alloc, syscall.SIGKILL)
	j.waitGeneration(g.Number, 2)
	j.waitMembersHeld(2)
	j.finish()
	j.waitRun("success", func(record *run.Run) bool { return record.Phase == run.Succeeded })
	j.waitEnded(3)
	eventually(t, "the sessions and services to go", func() error {
		sessions, _, err := c.Consul.Session().List(nil)
		must(t, err)
		services, _, err := c.Consul.Catalog().Service("elastic-"+j.ID, "", nil)
		must(t, err)
		if len(sessions)+len(services) > 0 {
			return fmt.Errorf("%d sessions, %d services", len(sessions), len(services))
		}
		return nil
	})
	if events := j.events(); strings.Contains(events, "refused") {
		t.Errorf("something was refused:\n%s", events)
	}
	env := strings.Join(j.lines("env"), "\n")
	if strings.Contains(env, c.Credentials.ConsulDriverToken) || strings.Contains(env, c.Credentials.NomadDriverToken) {
		t.Error("a worker can see the driver's token")
	}

	t.Log("each Consul rule is needed, and the refusal names the policy")
	token, _, err := c.Consul.ACL().TokenReadSelf(&consul.QueryOptions{Token: c.Credentials.ConsulDriverToken})
	must(t, err)
	policy, _, err := c.Consul.ACL().PolicyRead(token.Policies[0].ID, nil)
	must(t, err)
	for rule := range strings.Lines(policies.Consul) {
		policy.Rules = strings.Replace(policies.Consul, rule, strings.Replace(rule, `"write"`, `"read"`, 1), 1)
		_, _, err = c.Consul.ACL().PolicyUpdate(policy, nil)
		must(t, err)
		refused := c.run(spec{Script: "true"})
		refused.waitFailed(1)
		refused.waitEvent("the Consul token was refused", strings.TrimSpace(rule))
	}
}

func TestRefusedNomadTokenNamesThePolicy(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Secure: &devcluster.Policies{
		Consul: documentedPolicy(t, "Consul policy"), Nomad: `namespace "default" { capabilities = ["list-jobs"] } node { policy = "read" }`,
	}})
	j := c.run(spec{Script: "true"})
	j.waitFailed(1)
	j.waitEvent("the Nomad token was refused", `capabilities = ["read-job"]`)
}
