// Package doctor checks that a cluster can run elastic jobs. It changes nothing.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/cluster/store"
)

// Severity says whether a finding keeps jobs from running.
type Severity string

// The severities.
const (
	OK      Severity = "ok"
	Warning Severity = "warn"
	Failure Severity = "FAIL"
)

// Finding is the result of one check. All but an OK one have a Fix.
type Finding struct {
	Severity  Severity
	What, Fix string
}

func ok(format string, args ...any) Finding {
	return Finding{Severity: OK, What: fmt.Sprintf(format, args...)}
}

// failed makes a finding of a failed request.
func failed(severity Severity, consequence string, err error) Finding {
	if problem := (*remote.Problem)(nil); errors.As(err, &problem) {
		return Finding{severity, problem.What + consequence, problem.Fix}
	}
	return Finding{severity, err.Error() + consequence, "look in its servers' logs, and check that they have a leader"}
}

// Examine runs every check that the failures before it leave possible.
func Examine(ctx context.Context, cluster *remote.Cluster) []Finding {
	var ofNomad, ofConsul []Finding
	var both sync.WaitGroup
	both.Go(func() { ofNomad = examineNomad(ctx, cluster) })
	both.Go(func() { ofConsul = examineConsul(ctx, cluster) })
	both.Wait()
	return slices.Concat(ofConsul, ofNomad)
}

func examineConsul(ctx context.Context, cluster *remote.Cluster) []Finding {
	ctx, cancel := context.WithTimeout(ctx, 2*remote.RequestTime)
	defer cancel()
	if err := store.Probe(ctx, cluster.Consul, cluster.Prefix); err != nil {
		return []Finding{failed(Failure, "", cluster.ConsulError(err, "read"))}
	}
	findings := []Finding{ok("Consul has a leader, and the token can read under %s/", cluster.Prefix)}
	if err := probeWrite(ctx, cluster); err != nil {
		findings = append(findings, failed(Warning, " for a write, so scale and clean will not work", cluster.ConsulError(err, "write")))
	} else {
		findings = append(findings, ok("The Consul token can write there"))
	}
	if probeWrite(client.Anonymous(ctx), cluster) == nil {
		findings = append(findings, Finding{Warning, "Consul takes writes there without a token, so any worker can change or end any job's run",
			`turn on Consul's ACLs with default_policy = "deny", and give the driver a token`})
	}
	return findings
}

// probeWrite deletes a key that never exists, which needs the right to write and changes nothing.
func probeWrite(ctx context.Context, cluster *remote.Cluster) error {
	pair := &consul.KVPair{Key: cluster.Prefix + "/.probe", ModifyIndex: 1}
	_, _, err := cluster.Consul.KV().DeleteCAS(pair, (&consul.WriteOptions{}).WithContext(ctx))
	return err
}

func examineNomad(ctx context.Context, cluster *remote.Cluster) []Finding {
	request, cancel := context.WithTimeout(ctx, 2*remote.RequestTime)
	defer cancel()
	query := remote.Query(request, cluster.Namespace)
	query.PerPage = 1
	if _, _, err := cluster.Nomad.Jobs().List(query); err != nil {
		return []Finding{failed(Failure, "", remote.NomadRuleError(err, fmt.Sprintf(`namespace %q { policy = "read" }`, cluster.Namespace)))}
	}
	findings := []Finding{ok("Nomad at %s has a leader, and the token can list the jobs of namespace %s", cluster.Nomad.Address(), cluster.Namespace)}
	if cluster.Namespace != nomad.AllNamespacesNamespace {
		findings = append(findings, examineNamespace(request, cluster)...)
	}
	nodes, err := readNodes(ctx, cluster)
	if err != nil {
		return append(findings, failed(Warning, ", so the nodes were not checked", remote.NomadRuleError(err, `node { policy = "read" }`)))
	}
	return slices.Concat(findings, examineNodes(nodes, cluster.Prefix), examineUsers(ctx, cluster, nodes))
}

func examineNamespace(ctx context.Context, cluster *remote.Cluster) []Finding {
	_, _, err := cluster.Nomad.Namespaces().Info(cluster.Namespace, remote.Query(ctx, cluster.Namespace))
	if client.KindOf(err) == client.NoNamespace {
		return []Finding{{Failure, fmt.Sprintf("Nomad has no namespace %q", cluster.Namespace), "check NOMAD_NAMESPACE, or run `nomad namespace apply`"}}
	}
	// Nomad checks the token before it looks for the job, and a request without a count scales nothing.
	write := remote.Write(ctx, cluster.Namespace)
	_, _, err = cluster.Nomad.Jobs().Scale(".elastic-doctor", "none", nil, "", false, nil, write)
	if client.Refused(err) {
		rule := fmt.Sprintf(`namespace %q { policy = "write" }`, cluster.Namespace)
		return []Finding{failed(Warning, " for a change, so scale and run will not work", remote.NomadRuleError(err, rule))}
	}
	return nil
}

func readNodes(ctx context.Context, cluster *remote.Cluster) ([]*nomad.Node, error) {
	request, cancel := context.WithTimeout(ctx, remote.RequestTime)
	defer cancel()
	stubs, _, err := cluster.Nomad.Nodes().List(remote.Query(request, cluster.Namespace))
	if err != nil {
		return nil, err
	}
	nodes := make([]*nomad.Node, len(stubs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(remote.Parallel)
	for i, stub := range stubs {
		group.Go(func() (err error) {
			request, cancel := context.WithTimeout(ctx, remote.RequestTime)
			defer cancel()
			nodes[i], _, err = cluster.Nomad.Nodes().Info(stub.ID, remote.Query(request, cluster.Namespace))
			return err
		})
	}
	return nodes, group.Wait()
}
