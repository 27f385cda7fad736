package store_test

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/dev/devcluster"
)

func TestMain(m *testing.M) {
	devcluster.Init()
	var cluster *devcluster.Cluster
	// The first test that needs Consul starts it, so fuzzing goes without.
	store.RealConsul = sync.OnceValues(func() (_ *consul.Client, err error) {
		if cluster, err = devcluster.StartConsulAlone(context.Background(), os.Stderr); err != nil {
			return nil, err
		}
		return cluster.Consul, nil
	})
	code := m.Run()
	if cluster != nil {
		if err := cluster.Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}
