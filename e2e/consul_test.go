package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

func TestEditingTheNPKeyResizes(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	j := c.run(spec{Count: 3, Config: "np = 2\nmax_restarts = 0", Script: untilDone})
	edit := func(text string) {
		_, err := c.Consul.KV().Put(&consul.KVPair{Key: j.key("np"), Value: []byte(text)}, nil)
		must(t, err)
	}
	g := j.waitGeneration(0, 2)
	eventually(t, "the np key", func() error {
		if pair, _, err := c.Consul.KV().Get(j.key("np"), nil); err != nil || pair == nil || strings.TrimSpace(string(pair.Value)) != "2" {
			return fmt.Errorf("it is %+v (%v)", pair, err)
		}
		return nil
	})

	edit("3\n")
	g = j.waitGeneration(g.Number, 3)
	pids := j.workerPids(g.Seats...)

	for _, bad := range []string{"many", "4:2"} {
		edit(bad)
		j.waitRun("the edit to be rejected", func(record *run.Run) bool { return strings.Contains(record.Roles[0].Rejected, bad) })
		j.waitEvent(bad)
	}
	if now := j.waitGeneration(0, 3); now.Number != g.Number || !slices.Equal(j.workerPids(now.Seats...), pids) {
		t.Errorf("edits that are not valid led from generation %d to %d, or changed the workers", g.Number, now.Number)
	}

	edit("1")
	j.waitGeneration(g.Number, 1)
	j.finish()
	j.waitComplete(3)
}

func TestMembersShowInConsulAndInTaskEvents(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).run(spec{Count: 3, Config: "np = 2\nrole = \"learner\"", Script: untilDone})
	g := j.waitGeneration(0, 2)

	wants := []struct{ tags, output []string }{
		{[]string{"learner", "training", "generation-1", "rank-0", "master"}, []string{"rank 0", "generation 1"}},
		{[]string{"learner", "training", "generation-1", "rank-1"}, []string{"rank 1", "generation 1"}},
		{[]string{"learner", "spare", "generation-1"}, []string{"spare"}},
	}
	for _, want := range wants {
		slices.Sort(want.tags)
		eventually(t, fmt.Sprint("an instance tagged ", want.tags), func() error {
			var seen []string
			for _, entry := range j.instances() {
				if !slices.Equal(slices.Sorted(slices.Values(entry.Service.Tags)), want.tags) {
					seen = append(seen, fmt.Sprint(entry.Service.Tags))
					continue
				}
				i := slices.IndexFunc(entry.Checks, func(c *consul.HealthCheck) bool { return c.ServiceID != "" })
				if i < 0 {
					return errors.New("it has no check")
				}
				return containsAll(strings.ToLower(entry.Checks[i].Output), want.output...)
			}
			return fmt.Errorf("the instances have %v", seen)
		})
	}

	j.signalMember(g.Seats[1].Alloc, syscall.SIGKILL)
	next := j.waitGeneration(g.Number, 2)
	eventually(t, "an event for each generation", func() error {
		return containsAll(j.events(g.Seats[0].Alloc), "Generation 1: node rank 0 of 2", "Generation 2: node rank 0 of 2", next.Reason)
	})
	must(t, containsAll(next.Reason, "lost"))
}

func TestDriverIsUnhealthyWithoutConsul(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{})
	health := func() error {
		node, err := devcluster.ReadyNode(c.Nomad, c.Clients[0].Name)
		must(t, err)
		return devcluster.DriverHealthy(node)
	}
	must(t, health())

	c.StopConsul(syscall.SIGKILL)
	eventually(t, "the driver to be unhealthy", func() error {
		return containsAll(fmt.Sprint(health()), "unhealthy", "Consul", "connection refused")
	})
	must(t, c.StartConsul(t.Context()))
	eventually(t, "the driver to be healthy again", health)
}
