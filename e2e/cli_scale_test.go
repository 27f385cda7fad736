package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/core/run"
)

// wantSize checks an np key and a group's count.
func (j *job) wantSize(key, np, group string, count int) {
	j.t.Helper()
	pair, _, err := j.c.Consul.KV().Get(j.key(key), nil)
	must(j.t, err)
	info, _, err := j.c.Nomad.Jobs().Info(j.ID, j.query())
	must(j.t, err)
	if got := *info.LookupTaskGroup(group).Count; pair == nil || string(pair.Value) != np || got != count {
		j.t.Fatalf("%s is %+v and the count %d, want %s and %d", key, pair, got, np, count)
	}
}

// wantMembers checks at once, as scale must not return before the generation runs.
func (j *job) wantMembers(members int) {
	j.t.Helper()
	record, err := j.record()
	must(j.t, err)
	if record.Phase != run.Running || len(record.Generation.Seats) != members {
		j.t.Fatalf("want %d members running: %s", members, describeRun(record))
	}
}

// nomadThatKeepsCounts stands before Nomad, and turns down only the requests that change a count.
func nomadThatKeepsCounts(c *cluster) string {
	target, err := url.Parse(c.NomadAddr)
	must(c.t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if strings.HasSuffix(r.URL.Path, "/scale") && !bytes.Contains(body, []byte(`"Count":null`)) {
			http.Error(w, "quota exceeded", http.StatusBadRequest)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	}))
	c.t.Cleanup(server.Close)
	return server.URL
}

func TestScaleSetsNPAndCount(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	j := c.run(spec{Count: 2, Group: "scaling {\nmin = 1\nmax = 4\n}", Script: untilDone})
	j.waitGeneration(0, 2)

	c.elastic("scale", j.ID, "3").prints("np is 3", "is 3 (was 2)", "training with 3 members")
	j.wantMembers(3)
	j.wantSize("np", "3", "workers", 3)

	c.elastic("scale", j.ID, "2:8").prints("training with 4 members")
	j.wantMembers(4)
	j.wantSize("np", "2:8", "workers", 4)

	c.elastic("scale", j.ID, "5").refuses("count = 5 is outside the scaling block", "max = 4")
	c.elastic("scale", j.ID, "2", "--count", "3").refuses("set np there to keep spares")
	c.elastic("scale", j.ID, "2", "--role", "ps").refuses(`--role "ps": want one of trainer`)
	c.elastic("scale", j.ID, "1:3", "--address", nomadThatKeepsCounts(c)).refuses("quota exceeded", "np is back at 2:8")
	j.wantSize("np", "2:8", "workers", 4)

	c.elastic("scale", j.ID, "1").prints("training with 1 member,")
	j.wantMembers(1)
	j.wantSize("np", "1", "workers", 1)
	if status := j.status(); status.Restarts != 0 {
		t.Errorf("scaling used the budget: %+v", status)
	}
}

func TestScaleLeavesAJobInADeploymentAlone(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	j := c.run(spec{Type: "service", Count: 2, Group: `update { min_healthy_time = "4m" }`, Script: untilDone})
	j.waitGeneration(0, 2)
	c.elastic("scale", j.ID, "1").refuses("in a deployment", "max_parallel = 0")
	j.wantSize("np", "2", "workers", 2)
}

func TestScaleOneRole(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	group := func(role, settings string) string {
		return fmt.Sprintf("group %q {\nconstraint { distinct_hosts = true }\ntask \"t\" {\ndriver = \"elastic\"\nconfig {\nframework = \"none\"\nrole = %[1]q\n"+
			"command = \"/bin/sleep\"\nargs = [\"600\"]\n%s\n}\n}\n}\n", role, settings)
	}
	j := c.submit("job \"j\" {\ntype = \"batch\"\n" + group("trainer", "") + group("actor", "np = 1") + "}")
	j.waitGeneration(0, 2)

	c.elastic("scale", j.ID, "1", "--role", "actor", "--count", "2").prints("group actor is 2")
	j.wantSize("np-actor", "1", "actor", 2)
	c.elastic("scale", j.ID, "2", "--role", "actor").prints("training with 3 members")
	j.wantSize("np-actor", "2", "actor", 2)
	j.wantSize("np", "1", "trainer", 1)

	stuck := c.elastic("scale", j.ID, "3", "--timeout", "3s").exits(1)
	must(t, containsAll(stuck.stderr.String(), "not there after 3s"))
	j.wantSize("np", "3", "trainer", 3)
	j.waitReport(report.Training, `2 of 3 members of role "trainer"`, "1 allocation is blocked")
}

func TestPaddleCommandLineAndClean(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	j := c.run(spec{Count: 2, Script: untilDone})
	// Paddle's own clean takes this job's keys with those of the first.
	neighbour := c.run(spec{ID: j.ID + "2", Script: "true"})
	j.waitGeneration(0, 2)
	server := strings.TrimPrefix(c.ConsulAddr, "http://")
	// These addresses lead to the wrong program, so the command must not use them.
	paddle := func(args ...string) *invocation {
		return c.elastic(args...).with("CONSUL_HTTP_ADDR="+c.NomadAddr, "NOMAD_ADDR="+c.ConsulAddr)
	}

	paddle("--elastic_server", server, "--job_id", j.ID, "--np", "1", "scale").prints("np is 1 (was 2)")
	j.waitGeneration(1, 1)
	j.wantSize("np", "1", "workers", 2)
	paddle("scale").with("PADDLE_ELASTIC_SERVER="+server, "PADDLE_ELASTIC_JOB_ID="+j.ID, "PADDLE_ELASTIC_NP=2:3").prints("np is 2:3")
	g := j.waitGeneration(2, 2)
	pids := j.workerPids(g.Seats...)

	paddle("--elastic_server", server, "--job_id", j.ID, "clean").refuses("has live members")
	c.elastic("clean", j.ID).refuses("has live members", "--force")
	c.elastic("clean", "--force", j.ID).prints("Deleted", "put theirs back")
	eventually(t, "the keys to be back", func() error {
		if keys := j.keysUnder(); len(keys) != 4 {
			return fmt.Errorf("%q", keys)
		}
		return nil
	})
	if status := j.waitReport(report.Training); status.Generation != g.Number || status.Roles[0].NP != "2:3" || !slices.Equal(j.workerPids(g.Seats...), pids) {
		t.Errorf("clean --force disturbed the job: %+v", status)
	}

	j.finish()
	j.waitComplete(2)
	neighbour.waitComplete(1)
	paddle("--elastic_server", server, "--job_id", j.ID, "--np", "2", "scale").refuses("not running")
	paddle("--elastic_server", server, "--job_id", j.ID, "clean").prints("Deleted")
	if left, kept := j.keysUnder(), neighbour.keysUnder(); len(left) > 0 || len(kept) == 0 {
		t.Errorf("the job has the keys %q, and its neighbour %q", left, kept)
	}
	j.waitReport(report.Succeeded, "no record")
}
