package e2e

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/prometheus/procfs"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// wantUndisturbed fails unless a generation still runs, with the same workers.
func (j *job) wantUndisturbed(g run.Generation, pids []int) {
	j.t.Helper()
	if now := j.waitGeneration(0, len(g.Seats)); now.Number != g.Number || !slices.Equal(j.workerPids(now.Seats...), pids) {
		j.t.Fatalf("generation %d was followed by %d (%s), or its workers changed", g.Number, now.Number, now.Reason)
	}
}

// countConnections returns how many connections the server at each port holds. As to the server
// itself, one that its client has closed counts until the server closes it too.
func countConnections(ports ...int) ([]int, error) {
	const established, closeWait = 1, 8
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	sockets, err := proc.NetTCP() //nolint:staticcheck // the table is small enough
	counts := make([]int, len(ports))
	seen := map[uint64]bool{} // a table that changes while it is read may repeat a row
	for _, socket := range sockets {
		if i := slices.Index(ports, int(socket.LocalPort)); i >= 0 && (socket.St == established || socket.St == closeWait) && !seen[socket.Inode] {
			counts[i]++
			seen[socket.Inode] = true
		}
	}
	return counts, err
}

// It is not parallel, as it takes the whole machine.
func TestAHundredJobsAndAThousandGenerationsStayWithinTheDefaultLimits(t *testing.T) {
	const jobs, generations, mostToNomad, mostToConsul = 100, 1000, 40, 190
	c := privateCluster(t, devcluster.Options{Tools: shipped})
	consulURL, err := url.Parse(c.ConsulAddr)
	must(t, err)
	consulPort, err := strconv.Atoi(consulURL.Port())
	must(t, err)
	var mu sync.Mutex
	var toNomad, toConsul int
	go func() {
		for wake.Sleep(t.Context(), 100*time.Millisecond) {
			if counts, err := countConnections(c.Clients[0].HTTPPort(), consulPort); err == nil {
				mu.Lock()
				toNomad, toConsul = max(toNomad, counts[0]), max(toConsul, counts[1])
				mu.Unlock()
			}
		}
	}()

	member := spec{Script: "exec sleep 3600", Task: "resources { memory = 64 }"}
	busy := c.run(spec{Count: 2, Config: "np = 2", Script: member.Script, Task: member.Task})
	g := busy.waitGeneration(0, 2)
	var idle []*job
	// Two cores cannot carry a hundred members' heartbeats at the default pace beside all else.
	member.Config = `lease = "30s"`
	template := c.prepare(member).Spec
	for range jobs - 1 {
		idle = append(idle, c.newJob(new(*template), busy.Dir).register())
	}
	for _, j := range idle {
		j.waitGeneration(0, 1)
	}

	keys, index := store.Open(c.Consul, store.DefaultPrefix, store.JobID{Namespace: "default", Job: busy.ID}), uint64(0)
	for g.Number < generations {
		size := 3 - len(g.Seats)
		_, err := c.Consul.KV().Put(&consul.KVPair{Key: busy.key("np"), Value: []byte(strconv.Itoa(size))}, nil)
		must(t, err)
		for deadline := time.Now().Add(patience); len(g.Seats) != size; {
			var snapshot *run.Snapshot
			snapshot, index, err = keys.ReadRun(t.Context(), index)
			must(t, err)
			if g = snapshot.Run.Generation; time.Now().After(deadline) {
				t.Fatalf("no generation of %d: %s", size, describeRun(snapshot.Run))
			}
		}
	}

	t.Log("the last job, which found no free watch, still follows its count")
	last := idle[len(idle)-1]
	last.scale(2)
	last.waitGeneration(1, 2)
	for _, j := range idle[:len(idle)-1] {
		if record, err := j.record(); err != nil || record.Generation.Number != 1 || strings.Contains(j.events(), "Nomad's API") {
			t.Fatalf("job %s was disturbed: %v\n%s", j.ID, err, j.events())
		}
	}
	mu.Lock()
	defer mu.Unlock()
	t.Logf("at most %d connections to Nomad and %d to Consul", toNomad, toConsul)
	if toNomad == 0 || toNomad > mostToNomad || toConsul < jobs || toConsul > mostToConsul {
		t.Errorf("want at most %d and %d", mostToNomad, mostToConsul)
	}
	for _, j := range idle {
		j.stop(true)
	}
}

func TestCountIsFollowedWithoutTheEventStream(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{ServerConfig: "server { enable_event_broker = false }"})
	j := c.run(spec{Script: untilDone})
	j.waitGeneration(0, 1)
	j.scale(2)
	j.waitGeneration(1, 2)
}

func TestMembersOutlastAClientThatMissesItsHeartbeats(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Clients: 2})
	j := c.launched(map[string]string{"train.py": "import time\ntime.sleep(600)\n"})
	j.launch("--detach", "--nnodes", "2", "--gpus-per-node", "0", "train.py").exits(0)
	g := j.waitGeneration(0, 2)
	pids := j.workerPids(g.Seats...)
	eventually(t, "the allocations to run", func() error { return j.allocsAre(nomad.AllocClientStatusRunning, g) })
	away := j.client(g.Seats[1].Alloc)

	away.Stop(syscall.SIGINT)
	eventually(t, "Nomad to miss the client", func() error {
		return containsAll(j.pick([]string{g.Seats[1].Alloc})[0].ClientStatus, nomad.AllocClientStatusUnknown)
	})
	j.waitReport(report.Training)
	must(t, away.Start(t.Context()))
	eventually(t, "the allocations to be back", func() error { return j.allocsAre(nomad.AllocClientStatusRunning, g) })
	j.wantUndisturbed(g, pids)
}

func (j *job) allocsAre(status string, g run.Generation) error {
	for _, seat := range g.Seats {
		if alloc := j.pick([]string{seat.Alloc})[0]; alloc.ClientStatus != status || alloc.DesiredStatus != nomad.AllocDesiredStatusRun {
			return fmt.Errorf("%s is %s, and is to %s", alloc.Name, alloc.ClientStatus, alloc.DesiredStatus)
		}
	}
	return nil
}

func TestDeadMachineIsReplacedAfterLostAfter(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Clients: 2})
	j := c.run(spec{Script: untilDone, Group: strings.Replace(documentedDisconnect, "2m", "15s", 1)})
	g := j.waitGeneration(0, 1)
	j.runningAlloc()
	dead := j.client(g.Seats[0].Alloc)
	must(t, dead.Machine.Close())
	j.waitReport(report.Waiting, "the Nomad client on "+dead.Name+" is away", "lost_after")
	j.waitGeneration(g.Number, 1)
}

func TestWrongNomadBlockMakesTheDriverUnhealthy(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{EachClient: func(client *devcluster.Client, options *devcluster.ClientOptions) {
		options.DriverNomad = fmt.Sprintf(`address = "127.0.0.1:%d"`, client.SparePort)
	}})
	c.waitDoctor("FAIL  client-0: the driver is unhealthy: cannot use Nomad's API", strconv.Itoa(c.Clients[0].SparePort))
}

func (c *cluster) waitDoctor(parts ...string) {
	c.t.Helper()
	eventually(c.t, "the doctor's findings", func() error {
		output, _ := c.command("elastic", "doctor").Output()
		return containsAll(string(output), parts...)
	})
}

func TestAddressesWorkAsTyped(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	j := c.run(spec{Script: untilDone})
	j.waitReport(report.Training)
	for _, end := range []string{"/", "/ui/", " "} {
		c.elastic("status", j.ID).with("CONSUL_HTTP_ADDR="+c.ConsulAddr+end, "NOMAD_ADDR="+c.NomadAddr+end).prints("training  trainer")
	}
	c.elastic("status", j.ID).with("CONSUL_HTTP_ADDR="+c.NomadAddr).refuses(c.NomadAddr, "not Consul's API")
	c.elastic("status").with("CONSUL_HTTP_ADDR=127.0.0.300:8500").refuses(`CONSUL_HTTP_ADDR = "127.0.0.300:8500"`)
	c.elastic("status").with("NOMAD_ADDR=127.0.0.1:464646").refuses(`NOMAD_ADDR = "127.0.0.1:464646"`)
}
