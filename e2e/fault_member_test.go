package e2e

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// checkpointing workers note their start, and take a moment to checkpoint on the stop signal.
const checkpointing = `
trap 'sleep 1; echo "$ELASTIC_GENERATION $ELASTIC_RANK" >> "$SHARED/checkpoints"; exit 0' TERM
echo "$ELASTIC_GENERATION $ELASTIC_RANK" >> "$SHARED/starts"
` + untilDone

func linesOfGeneration(lines []string, generation uint64) []string {
	lines = slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, fmt.Sprint(generation, " ")) })
	slices.Sort(lines)
	return lines
}

func TestFrozenMemberIsReplacedAndComesBackAsNewcomer(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Count: 3, Config: `np = "2:3"` + "\nmax_restarts = 0\nsettle = \"1m\"", Script: checkpointing})
	g := j.waitGeneration(0, 3)
	// The coordinator is the hardest to lose, since another must first take over.
	for _, pick := range []string{"the coordinator", "another member"} {
		record, err := j.record()
		must(t, err)
		rank := g.NodeRank(record.Coordinator.Member)
		if pick == "another member" {
			rank = slices.IndexFunc(g.Seats, func(s run.Seat) bool { return s.Member != record.Coordinator.Member })
		}
		frozen, stale := g.Seats[rank], fmt.Sprint(g.Number, " ", rank)
		pids := j.workerPids(frozen)
		j.signalMember(frozen.Alloc, syscall.SIGSTOP)
		if g = j.waitGeneration(g.Number, 2); g.NodeRank(frozen.Member) >= 0 {
			t.Fatalf("%s is frozen and still has a seat", pick)
		}

		j.signalMember(frozen.Alloc, syscall.SIGCONT)
		if g = j.waitGeneration(g.Number, 3); g.NodeRank(frozen.Member) != 2 {
			t.Errorf("%s came back as node rank %d, want the last", pick, g.NodeRank(frozen.Member))
		}
		if devcluster.Alive(pids[0]) {
			t.Errorf("the stale worker of %s runs beside generation %d", pick, g.Number)
		}
		if slices.Contains(j.lines("checkpoints"), stale) {
			t.Errorf("the stale worker of %s wrote a checkpoint", pick)
		}
	}
	j.finish()
	j.waitComplete(3)
}

func freePorts(t *testing.T, count int) (ports []int) {
	t.Helper()
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer func() { must(t, listener.Close()) }()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports
}

// giveOwnConsulAgent runs a Consul agent on a client's machine, and points its driver at that.
func (c *cluster) giveOwnConsulAgent(t *testing.T, client *devcluster.Client, extra string) *devcluster.Daemon {
	t.Helper()
	servers, err := c.Consul.Agent().Members(false)
	must(t, err)
	ports := freePorts(t, 4)
	config := devcluster.ConsulConfig{
		Name: client.Name, Dir: filepath.Join(client.Dir, "consul"), Address: "127.0.0.1",
		HTTP: ports[0], DNS: ports[1], Serf: ports[2], RPC: ports[3], Join: []string{fmt.Sprint(servers[0].Addr, ":", servers[0].Port)},
	}
	command, err := devcluster.AgentCommand(c.Tools.Consul, config.Dir, config, extra)
	must(t, err)
	daemon, err := client.Machine.Start(command)
	must(t, err)
	address := fmt.Sprint("127.0.0.1:", config.HTTP)
	local, err := consul.NewClient(&consul.Config{Address: address})
	must(t, err)
	must(t, daemon.Await(t.Context(), "the Consul agent", func() error { return devcluster.ConsulReady(local, client.Name) }))
	client.Options.DriverConsul = fmt.Sprintf("address = %q", address)
	must(t, client.Restart(t.Context()))
	return daemon
}

func TestMachineGoesSilentWithItsConsulAgent(t *testing.T) {
	t.Parallel()
	// With gossip this slow, Consul never learns of the loss, and the member keeps its session.
	const deafGossip = `gossip_lan { probe_interval = "1h" }`
	c := privateCluster(t, devcluster.Options{Clients: 2, ConsulConfig: deafGossip})
	doomed := c.Clients[1]
	agent := c.giveOwnConsulAgent(t, doomed, deafGossip)
	j := c.run(spec{Count: 2, Config: `np = "1:2"` + "\nmax_restarts = 0\nsettle = \"1m\"", Script: untilDone,
		Group: "constraint {\noperator = \"distinct_hosts\"\nvalue = \"true\"\n}"})
	g := j.waitGeneration(0, 2)
	pids := j.workerPids(g.Seats...)

	t.Log("its Consul agent alone costs nothing")
	must(t, agent.Signal(syscall.SIGSTOP))
	j.stillRuns(g, pids, 4*time.Second)

	t.Log("the whole machine stops answering, without closing a connection")
	for _, process := range doomed.Machine.Processes() {
		_ = syscall.Kill(process.Pid, syscall.SIGSTOP)
	}
	defer func() { must(t, doomed.Machine.Close()) }()
	if g = j.waitGeneration(g.Number, 1); g.Seats[0].Node == doomed.Name || !strings.Contains(g.Reason, "lost") {
		t.Errorf("generation %d is on %s, because %s", g.Number, g.Seats[0].Node, g.Reason)
	}
	sessions, _, err := c.Consul.Session().Node(doomed.Name, nil)
	if err != nil || len(sessions) != 1 {
		t.Errorf("Consul should still believe in the member, but has the sessions %v: %v", sessions, err)
	}
}

func TestEveryRankCheckpointsOnScaleDownAndDrain(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Clients: 2})
	j := c.run(spec{Count: 4, Config: `np = "1:4"` + "\nmax_restarts = 0\nsettle = \"1m\"\nfailure_grace = \"0s\"", Script: checkpointing,
		Task: `kill_timeout = "1m"`, Group: "spread {\nattribute = \"${node.unique.name}\"\n}"})
	everyRankCheckpoints := func(g run.Generation, change func()) {
		t.Helper()
		eventually(t, "the workers' handlers", func() error {
			if started := linesOfGeneration(j.lines("starts"), g.Number); len(started) != len(g.Seats) {
				return fmt.Errorf("started: %q", started)
			}
			return nil
		})
		change()
		j.waitRun("the next generation", func(record *run.Run) bool { return record.Generation.Number > g.Number })
		if saved, started := linesOfGeneration(j.lines("checkpoints"), g.Number), linesOfGeneration(j.lines("starts"), g.Number); !slices.Equal(saved, started) {
			t.Errorf("of the workers %q, only %q checkpointed", started, saved)
		}
	}
	everyRankCheckpoints(j.waitGeneration(0, 4), func() { j.scale(3) })

	g := j.waitGeneration(1, 3)
	drained := j.client(g.Seats[0].Alloc)
	everyRankCheckpoints(g, func() {
		_, err := c.Nomad.Nodes().UpdateDrain(drained.NodeID, &nomad.DrainSpec{Deadline: time.Second}, false, nil)
		must(t, err)
	})
	j.waitRun("word of the missing members", func(record *run.Run) bool { return strings.Contains(record.Waiting, "a drain stopped") })
	j.scale(3)
	j.waitRun("three members on the other node", func(record *run.Run) bool {
		return record.Phase == run.Running && len(record.Generation.Seats) == 3 &&
			!slices.ContainsFunc(record.Generation.Seats, func(s run.Seat) bool { return s.Node == drained.Name })
	})
}

func TestShortKillTimeoutIsReported(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Script: `trap '' TERM; echo up > "$SHARED/up"; ` + untilDone, Task: `kill_timeout = "2s"`})
	pids := j.workerPids(j.waitGeneration(0, 1).Seats...)
	j.waitLines("up", 1)
	j.stop(false)
	j.waitEvent("kill_timeout cuts stop_grace = 30s short", "Rank 0 was killed when kill_timeout ran out")
	j.waitGone(pids...)
}
