package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// severable puts a proxy between a client and Consul. Once severed, it answers as a Consul agent
// does that has lost its servers: heartbeats pass, so sessions live on, and all else fails.
func (c *cluster) severable(t *testing.T, client *devcluster.Client) (sever func()) {
	t.Helper()
	connected, sever := context.WithCancel(t.Context())
	target, err := url.Parse(c.ConsulAddr)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) {
		http.Error(w, "No known Consul servers", http.StatusInternalServerError)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/v1/agent/") {
			r = r.WithContext(connected)
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	client.Options.DriverConsul = fmt.Sprintf("address = %q", server.Listener.Addr())
	must(t, client.Restart(t.Context()))
	return sever
}

func TestCoordinatorThatKeepsItsSessionButLosesConsulIsReplaced(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Clients: 2})
	severs := map[string]func(){}
	for _, client := range c.Clients {
		severs[client.Name] = c.severable(t, client)
	}
	j := c.run(spec{Count: 2, Config: `np = "1:2"` + "\nsettle = \"1m\"\nstop_grace = \"1s\"", Script: untilDone,
		Group: "constraint {\noperator = \"distinct_hosts\"\nvalue = \"true\"\n}"})
	g := j.waitGeneration(0, 2)
	pids := j.workerPids(g.Seats...)
	j.waitMembersHeld(2)
	record, err := j.record()
	must(t, err)
	rank := g.NodeRank(record.Coordinator.Member)
	cut, other := g.Seats[rank], g.Seats[1-rank]

	severs[cut.Node]()
	record = j.waitRun("another coordinator", func(record *run.Run) bool { return record.Coordinator.Member == other.Member })
	if record.Phase != run.Running || record.Generation.Number != g.Number || !devcluster.Alive(pids[rank]) {
		t.Fatalf("training should go on, but the run is %s", describeRun(record))
	}

	must(t, syscall.Kill(pids[1-rank], syscall.SIGKILL))
	if g = j.waitGeneration(g.Number, 1); g.Seats[0].Member != other.Member {
		t.Errorf("generation %d seats %s, which is cut off", g.Number, g.Seats[0].Member)
	}
	key, _, err := c.Consul.KV().Get(j.key("members/"+cut.Member), nil)
	if err != nil || key == nil || key.Session == "" {
		t.Errorf("Consul should still believe in the member, but has %+v: %v", key, err)
	}
}
