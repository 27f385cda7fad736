package client_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/toolchain"
)

const (
	adminToken   = "0a6f4c2e-5d1e-4c0b-9a7f-3e2b8c6d4f10"
	unknownToken = "ffffffff-5d1e-4c0b-9a7f-3e2b8c6d4f10"
)

func TestMain(m *testing.M) {
	devcluster.Init()
	os.Exit(m.Run())
}

// server is a real Nomad or Consul server on loopback.
type server struct {
	*devcluster.Daemon
	address string
}

// startServer returns once the server listens. extra is HCL.
func startServer(t *testing.T, program toolchain.Program, extra string) server {
	t.Helper()
	cache, err := toolchain.CacheDir()
	must(t, err)
	path, err := program.Ensure(t.Context(), cache, os.Stderr)
	must(t, err)
	dir := filepath.Join(t.TempDir(), "server")
	machine, err := devcluster.NewMachine(devcluster.Isolation{})
	must(t, err)
	t.Cleanup(func() { must(t, machine.Close()) })

	p := freePorts(t, 4)
	var config devcluster.Config = devcluster.ConsulConfig{
		Name: "consul", Dir: dir, Address: "127.0.0.1", Servers: 1, HTTP: p[0], RPC: p[1], Serf: p[2], DNS: -1,
	}
	if program == toolchain.Nomad {
		config = devcluster.ServerConfig{NomadAgent: devcluster.NomadAgent{
			Name: "nomad", Dir: dir, Address: "127.0.0.1", HTTP: p[0], RPC: p[1], Serf: p[2],
			Consul: fmt.Sprintf("127.0.0.1:%d", p[3]),
		}}
	}
	command, err := devcluster.AgentCommand(path, dir, config, extra)
	must(t, err)
	daemon, err := machine.Start(command)
	must(t, err)
	s := server{daemon, fmt.Sprintf("127.0.0.1:%d", p[0])}
	must(t, s.Await(t.Context(), program.Name, func() error { return devcluster.Listening(s.address) }))
	return s
}

func freePorts(t *testing.T, count int) (ports []int) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer listener.Close()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports
}

func TestKindOfRealNomad(t *testing.T) {
	t.Parallel()
	s := startServer(t, toolchain.Nomad, "acl { enabled = true }")
	admin, _ := connect(t, client.Settings{Address: s.address, Token: adminToken})
	must(t, s.Await(t.Context(), "Nomad", func() error { return devcluster.ServerReady(admin) }))
	_, _, err := admin.ACLTokens().BootstrapOpts(adminToken, nil)
	must(t, err)

	for _, token := range []string{"", unknownToken} {
		stranger, _ := connect(t, client.Settings{Address: s.address, Token: token})
		wantKind(t, "a read with the token "+token, readJob(stranger), client.Denied)
	}
	wantKind(t, "a missing job", readJob(admin), client.JobGone)
	_, _, err = admin.Namespaces().Info("absent", nil)
	wantKind(t, "a missing namespace", err, client.NoNamespace)
	_, err = admin.Raw().Query("/v1/wrong", new(any), nil)
	wantKind(t, "a wrong path", err, client.NotFound)

	job := nomad.NewBatchJob("train", "train", "global", 50).AddTaskGroup(
		nomad.NewTaskGroup("workers", 1).AddTask(nomad.NewTask("train", "elastic")))
	job.TaskGroups[0].Scaling = &nomad.ScalingPolicy{Min: new(int64(1)), Max: new(int64(4))}
	registered, _, err := admin.Jobs().Register(job, nil)
	must(t, err)
	scale := func(count int64, index uint64) error {
		_, _, err := admin.Jobs().ScaleWithRequest("train", &nomad.ScalingRequest{
			Count: &count, Target: map[string]string{"Job": "train", "Group": "workers"}, JobModifyIndex: index,
		}, nil)
		return err
	}
	wantKind(t, "a count below the minimum", scale(0, registered.JobModifyIndex), client.Invalid)
	wantKind(t, "a scaling at an old index", scale(2, registered.JobModifyIndex-1), client.Conflict)
	_, _, err = admin.Jobs().RegisterOpts(job, &nomad.RegisterOptions{EnforceIndex: true}, nil)
	wantKind(t, "a registration over an existing job", err, client.Conflict)
}

func TestKindOfRealConsul(t *testing.T) {
	t.Parallel()
	s := startServer(t, toolchain.Consul, fmt.Sprintf(`acl {
		enabled = true
		default_policy = "deny"
		tokens { master = %[1]q, agent = %[1]q }
	}`, adminToken))
	_, admin := connect(t, client.Settings{Address: s.address, Token: adminToken})
	must(t, s.Await(t.Context(), "Consul", func() error { return devcluster.ConsulReady(admin, "consul") }))

	for _, token := range []string{"", unknownToken} {
		_, stranger := connect(t, client.Settings{Address: s.address, Token: token})
		wantKind(t, "a read with the token "+token, readKey(stranger), client.Denied)
		wantKind(t, "a transaction with the token "+token, transact(stranger), client.Denied)
	}
	_, _, err := admin.Agent().Service("absent", nil)
	wantKind(t, "a missing service", err, client.NoService)
	_, _, err = admin.KV().Acquire(&consul.KVPair{Key: "key", Session: unknownToken}, nil)
	wantKind(t, "a lapsed session", err, client.Other)
}

func TestKindOfRealServersWithoutLeader(t *testing.T) {
	t.Parallel()
	toNomad, _ := connect(t, client.Settings{Address: startServer(t, toolchain.Nomad, "server { bootstrap_expect = 3 }").address})
	wantKind(t, "Nomad", readJob(toNomad), client.NoLeader)

	s := startServer(t, toolchain.Consul, "bootstrap_expect = 3\nperformance { rpc_hold_timeout = \"10ms\" }")
	_, toConsul := connect(t, client.Settings{Address: s.address})
	wantKind(t, "a read", readKey(toConsul), client.NoLeader)
	wantKind(t, "a transaction", transact(toConsul), client.NoLeader)
}

func TestKindOfRealNomadAtItsLimit(t *testing.T) {
	t.Parallel()
	s := startServer(t, toolchain.Nomad, "limits { http_max_conns_per_client = 1 }")
	toNomad, _ := connect(t, client.Settings{Address: s.address})
	// Nomad may reset the connection before its reply has been read.
	must(t, s.Await(t.Context(), "Nomad's limit", func() error {
		toNomad.Close()
		other, err := net.DialTimeout("tcp", s.address, time.Minute)
		must(t, err)
		defer other.Close()
		if err := readJob(toNomad); client.KindOf(err) != client.TooManyRequests {
			return errors.Join(errors.New("not taken for too many requests"), err)
		}
		return nil
	}))
}
