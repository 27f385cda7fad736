package e2e

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/dev/devcluster"
)

func TestUsersByNamespace(t *testing.T) {
	t.Parallel()
	c := privateCluster(t, devcluster.Options{Root: true, Client: devcluster.ClientOptions{Driver: `
		namespace {
			name         = "research"
			users        = ["daemon", "20-30"]
			default_user = "@own"
		}`}})
	as := func(namespace, user string) *job {
		return c.prepare(spec{Task: fmt.Sprintf("user = %q", user), Script: showUser + `
			echo "$(id -u) $(id -G) $$" > "$SHARED/seen"; ` + untilDone}).inNamespace(namespace).register()
	}
	ids := func(j *job) []string { return strings.Fields(j.waitLines("seen", 1)[0]) }

	if got := ids(as("research", "27")); got[0] != "27" || got[1] != "65534" || len(got) != 3 {
		t.Errorf("user 27 has the user and groups %v", got)
	}
	refused := as("default", "daemon")
	refused.waitFailed(1)
	refused.waitEvent(`user "daemon": the plugin's config lets namespace "default" use only @own, nobody`)

	byDefault, onRequest := as("research", ""), as("default", "@own")
	if first, second := ids(byDefault), ids(onRequest); first[0] == second[0] {
		t.Errorf("both have the user %s", first[0])
	} else if output, code := onRequest.exec("", "cat", "/proc/"+first[2]+"/environ"); code == 0 || !strings.Contains(output, "Permission denied") {
		t.Errorf("one job's look at the other's variables ended with %d: %s", code, output)
	}
	onRequest.waitLog("can write", "has a home")

	if text := c.elastic("doctor").prints("Consul takes writes there without a token"); strings.Contains(text, "all run as") {
		t.Errorf("no two jobs share a user, yet:\n%s", text)
	}
	one, other := as("default", ""), as("guests", "nobody")
	c.waitDoctor(fmt.Sprintf("The jobs default/%s, guests/%s all run as nobody", one.ID, other.ID))
}

func TestAJobCannotTakeAnothersServiceName(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	owner := c.prepare(spec{Config: `address = "127.0.0.11"`, Script: untilDone}).inNamespace("owners").register()
	name := store.JobID{Namespace: "owners", Job: owner.ID}.Service()
	owner.waitGeneration(0, 1)
	lookalike := c.run(spec{ID: strings.TrimPrefix(name, "elastic-"), Config: `address = "127.0.0.12"`, Script: untilDone})
	lookalike.waitEvent("as another job has " + name)

	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, network, c.DNSAddr)
	}}
	for _, want := range [][2]string{{lookalike.status().Service, "127.0.0.12"}, {name, "127.0.0.11"}} {
		eventually(t, "the master of "+want[0], func() error {
			if found, err := resolver.LookupHost(t.Context(), "master."+want[0]+".service.consul."); !slices.Equal(found, want[1:]) {
				return fmt.Errorf("it is %q, %v", found, err)
			}
			return nil
		})
	}
}
