// Package realconsul gives the tests of one package a Consul server to share.
package realconsul

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/dev/devcluster"
)

var (
	cluster *devcluster.Cluster
	// The first test that needs Consul starts it, so fuzzing goes without.
	start = sync.OnceValue(func() (err error) {
		cluster, err = devcluster.StartConsulAlone(context.Background(), os.Stderr)
		return err
	})
)

// Main is the package's TestMain. It runs the tests, and then stops the server.
func Main(m *testing.M) {
	devcluster.Init()
	code := m.Run()
	if cluster != nil {
		if err := cluster.Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// Client returns a client of the server.
func Client(t testing.TB) *consul.Client {
	t.Helper()
	if err := start(); err != nil {
		t.Fatal(err)
	}
	return cluster.Consul
}
