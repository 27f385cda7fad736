package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// tokensWith returns the variables for a pair of tokens with these rules.
func tokensWith(c *cluster, name, nomadRules, consulRules string) (nomadToken, consulToken string) {
	_, err := c.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: name, Rules: nomadRules}, nil)
	must(c.t, err)
	forNomad, _, err := c.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{name}}, nil)
	must(c.t, err)
	policy, _, err := c.Consul.ACL().PolicyCreate(&consul.ACLPolicy{Name: name, Rules: consulRules}, nil)
	must(c.t, err)
	forConsul, _, err := c.Consul.ACL().TokenCreate(&consul.ACLToken{Policies: []*consul.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	must(c.t, err)
	return "NOMAD_TOKEN=" + forNomad.SecretID, "CONSUL_HTTP_TOKEN=" + forConsul.SecretID
}

func TestCLIWithTokensTLSAndOutages(t *testing.T) {
	t.Parallel()
	const prefix = "ml/elastic"
	c := privateCluster(t, devcluster.Options{
		Secure: &devcluster.Policies{Consul: store.Policy(prefix), Nomad: `namespace "*" { capabilities = ["read-job"] } node { policy = "read" }`},
		Client: devcluster.ClientOptions{Driver: fmt.Sprintf("prefix = %q", prefix)},
	})
	_, err := c.Nomad.Namespaces().Register(&nomad.Namespace{Name: "research"}, nil)
	must(t, err)
	noNomad, noConsul := tokensWith(c, "stranger", `agent { policy = "read" }`, `key_prefix "other/" { policy = "read" }`)
	readNomad, readConsul := tokensWith(c, "viewer", `namespace "research" { policy = "read" }`, `key_prefix "ml/elastic/" { policy = "read" }`)
	// These are the policies in docs/cli.md, with the one for secrets.
	ownNomad, ownConsul := tokensWith(c, "operator", `namespace "research" {
		policy = "write"
		variables { path "nomad/jobs/*" { capabilities = ["write", "destroy"] } }
	}
	node { policy = "read" }`, `key_prefix "ml/elastic/" { policy = "write" }`)
	j := c.launched(map[string]string{"train.py": "import os, time\nprint(os.environ['WORD'])\ntime.sleep(600)\n"})
	j.Spec.Namespace = new("research")
	elastic := func(args ...string) *invocation {
		return c.elastic(args...).from(j.Dir).with(ownNomad, ownConsul, "NOMAD_NAMESPACE=research", "ELASTIC_PREFIX="+prefix, "WORD=hello")
	}

	elastic("doctor").prints("ok    Consul has a leader", "token can write", "1 of 1 node can run")
	elastic("doctor").with(readNomad, readConsul).prints("scale and clean will not work", "scale and run will not work", `node { policy = "read" }`)
	elastic("doctor").with(noNomad, noConsul).exits(1).shows("FAIL  Consul refused the token", "FAIL  Nomad refused the token", "Fix: set NOMAD_TOKEN", "2 checks failed")
	elastic("doctor", "--prefix", "ml/elastic/other").exits(1).shows(`the driver's prefix is "ml/elastic"`)
	c.elastic("doctor", "--prefix", prefix, "-n", "nosuch").exits(1).shows(`no namespace "nosuch"`)

	launch := []string{"run", "--detach", "--name", j.ID, "--python", plainPython(t), "--gpus-per-node", "0", "train.py"}
	elastic(launch...).with(readNomad).refuses("Nomad refused the token", "submit-job")
	withSecret := slices.Insert(slices.Clone(launch), 1, "--secret", "WORD")
	elastic(withSecret...).with(readNomad).refuses("Nomad refused the token", `path "nomad/jobs/*"`)
	elastic(withSecret...).prints(j.ID + "\n")
	elastic("logs", "-f", j.ID).start().shows("[rank 0] hello")
	watch := elastic("status", "--watch", j.ID).with(readNomad, readConsul).start()
	watch.shows("training")
	c.elastic("status", "--prefix", prefix).prints("No elastic jobs")
	c.elastic("status", "--prefix", prefix, "-n", "*").prints("research", j.ID)

	for _, args := range [][]string{{"status"}, {"status", j.ID}, {"scale", j.ID, "2"}, {"clean", j.ID}} {
		elastic(args...).with(noConsul).refuses("Consul refused the token", `key_prefix "ml/elastic/" { policy = "read" }`)
	}
	elastic("status", j.ID).with(noNomad).prints("training", "Consul's account alone", "Nomad refused the token")
	elastic("logs", j.ID).with(readNomad).refuses("Nomad refused the token", "read-fs")
	elastic("scale", j.ID, "2").with(readNomad).refuses("Nomad refused the token", "scale-job")
	elastic("scale", j.ID, "2").with(readConsul).refuses("Consul refused the token", `policy = "write"`)
	elastic("clean", "--force", j.ID).with(readConsul).refuses("Consul refused the token", `policy = "write"`)
	elastic("status", j.ID).prints("1, count 1")
	elastic("scale", j.ID, "2").prints("training with 2 members")

	elastic("status").with("CONSUL_CACERT=").refuses("x509", "CONSUL_CACERT")
	k := c.Credentials
	byFlags := c.elastic("status", j.ID, "-n", "research", "--prefix", prefix,
		"--address", c.NomadAddr, "--token", k.NomadAdminToken, "--ca-cert", k.CAFile, "--client-cert", k.CertFile, "--client-key", k.KeyFile,
		"--consul-address", c.ConsulAddr, "--consul-token", k.ConsulAdminToken,
		"--consul-ca-cert", k.CAFile, "--consul-client-cert", k.CertFile, "--consul-client-key", k.KeyFile)
	byFlags.Env = []string{noNomad, noConsul, "NOMAD_ADDR=" + c.ConsulAddr, "CONSUL_HTTP_ADDR=" + c.NomadAddr}
	if text := byFlags.prints("training"); strings.Contains(text, "Warning") {
		t.Errorf("the flags did not win over the variables:\n%s", text)
	}

	c.StopConsul(syscall.SIGKILL)
	for _, args := range [][]string{{"status"}, {"status", j.ID}, {"scale", j.ID, "1"}, {"clean", j.ID}, {"--job_id", j.ID, "--np", "1", "scale"}, launch} {
		elastic(args...).refuses("Consul at "+c.ConsulAddr+" cannot be reached", "CONSUL_HTTP_ADDR")
	}
	elastic("logs", j.ID).prints("[rank 0] hello")
	elastic("doctor").exits(1).shows("FAIL  Consul at", "ok    Nomad at")
	watch.shows("cannot be reached")
	must(t, c.StartConsul(t.Context()))
	eventually(t, "the job to be seen again", func() error { return containsAll(elastic("status", j.ID).prints(), "training  trainer") })
	elastic("scale", j.ID, "1").prints("training with 1 member,")
	watch.shows("to 1 member")

	c.StopServer(syscall.SIGKILL)
	elastic("status").prints(j.ID, "training", "Nomad at "+c.NomadAddr+" cannot be reached")
	elastic("scale", j.ID, "2").refuses("Nomad at", "NOMAD_ADDR")
}

func TestCLISeesDevicesAndSickNodes(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Clients: 2, EachClient: func(client *devcluster.Client, options *devcluster.ClientOptions) {
		if client.Index == 0 {
			options.Device = "device {\nvendor = \"acme\"\ntype = \"gpu\"\nmodel = \"a1\"\npaths = [\"/dev/zero\", \"/dev/full\"]\nvisible_env = \"CUDA_VISIBLE_DEVICES\"\n}"
		} else {
			options.DriverConsul, options.Unhealthy = fmt.Sprintf(`address = "127.0.0.1:%d"`, client.SparePort), true
		}
	}})
	c.waitDoctor("2 healthy acme/gpu/a1", "1 of 2 nodes can run", c.Clients[1].Name+": the driver is unhealthy: cannot reach Consul")
	c.elastic("doctor").exits(1).shows("1 check failed")

	j := c.launched(map[string]string{"train.py": "import time\ntime.sleep(600)\n"})
	j.launch("--detach", "--nnodes", "2", "--nproc-per-node", "2", "train.py").exits(0).shows("2 gpus")
	status := j.waitReport(report.Waiting, "1 of 2 members; 1 allocation is blocked: out of gpu")
	if len(status.Members) != 1 || status.Members[0].DeviceType != "gpu" || len(status.Members[0].Devices) != 2 {
		t.Errorf("members: %+v", status.Members)
	}
}
