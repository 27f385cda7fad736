package launch

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"sync"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cli/remote"
)

// NomadClients asks Nomad when it is first needed.
type NomadClients struct {
	list func() ([]*nomad.NodeListStub, error)
	// DevicesErr and CoresErr are why an answer was only a guess.
	DevicesErr, CoresErr error
}

// ClientsOf makes no request.
func ClientsOf(ctx context.Context, cluster *remote.Cluster) *NomadClients {
	return &NomadClients{list: sync.OnceValues(func() ([]*nomad.NodeListStub, error) {
		ctx, cancel := context.WithTimeout(ctx, remote.RequestTime)
		defer cancel()
		query := remote.Query(ctx, cluster.Namespace)
		query.Params = map[string]string{"resources": "true"}
		nodes, _, err := cluster.Nomad.Nodes().List(query)
		return nodes, remote.NomadRuleError(err, `node { policy = "read" }`)
	})}
}

func (c *NomadClients) ready(pool string) (resources []*nomad.NodeResources, err error) {
	nodes, err := c.list()
	for _, node := range nodes {
		inPool := pool == nomad.NodePoolAll || node.NodePool == pool || (pool == "" && node.NodePool == nomad.NodePoolDefault)
		if inPool && node.Status == nomad.NodeStatusReady && node.NodeResources != nil {
			resources = append(resources, node.NodeResources)
		}
	}
	return resources, err
}

// HasDevice reports whether a ready node has a device that a jobspec could ask for by name.
func (c *NomadClients) HasDevice(pool, name string) bool {
	var nodes []*nomad.NodeResources
	nodes, c.DevicesErr = c.ready(pool)
	for _, node := range nodes {
		for _, device := range node.Devices {
			names := []string{device.Type, device.Vendor + "/" + device.Type, strings.Join([]string{device.Vendor, device.Type, device.Name}, "/")}
			if slices.Contains(names, name) {
				return true
			}
		}
	}
	return false
}

// Cores is this machine's number where no node tells its own.
func (c *NomadClients) Cores(pool string) int {
	var nodes []*nomad.NodeResources
	nodes, c.CoresErr = c.ready(pool)
	var counts []int
	for _, node := range nodes {
		if count := int(node.Cpu.TotalCpuCores); count > 0 {
			counts = append(counts, count)
		}
	}
	if len(counts) == 0 {
		return runtime.NumCPU()
	}
	return slices.Min(counts)
}
