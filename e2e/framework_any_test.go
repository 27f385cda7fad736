package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/core/run"
)

// roleGroup is a group, named after its role, whose config has these further settings.
type roleGroup struct {
	role   string
	count  int
	config map[string]any
}

// prepareRoles is prepare for a job whose groups all run one spec.
func (c *cluster) prepareRoles(s spec, roles ...roleGroup) *job {
	c.t.Helper()
	j := c.prepare(s)
	original, err := json.Marshal(j.Spec.TaskGroups[0])
	must(c.t, err)
	j.Spec.TaskGroups = nil
	for _, r := range roles {
		group := &nomad.TaskGroup{}
		must(c.t, json.Unmarshal(original, group))
		group.Name, group.Count = &r.role, &r.count
		group.Tasks[0].Config["role"] = r.role
		for name, value := range r.config {
			group.Tasks[0].Config[name] = value
		}
		j.Spec.TaskGroups = append(j.Spec.TaskGroups, group)
	}
	return j
}

func seatsOfRole(g run.Generation, role string) []run.Seat {
	return slices.DeleteFunc(slices.Clone(g.Seats), func(s run.Seat) bool { return s.Role != role })
}

func TestFrameworkPlaceholderExample(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).example("placeholders/job.nomad.hcl", "python="+plainPython(t))
	j.waitFirstTry(2)
	j.waitLog("4 ranks add up to 6")
}

func TestFrameworkPlaceholdersAndWorldFileFollowGenerations(t *testing.T) {
	t.Parallel()
	script := `name=$ELASTIC_GENERATION.$ELASTIC_RANK
cp "$ELASTIC_WORLD_FILE" "$SHARED/world.$name"
printf '%s\n' "$@" > "$SHARED/args.$name"; ` + untilDone
	j := sharedCluster(t).prepare(spec{Count: 1, Script: script, Config: "nproc = 2"})
	config := j.Spec.TaskGroups[0].Tasks[0].Config
	const untouched = `two words; $(false) "quoted" *`
	config["args"] = append(config["args"].([]any), "@{rank}/@{world_size}", "--me=@{endpoint}", "@{endpoints:trainer}", untouched, "@@{rank}")
	j.register()

	var g run.Generation
	for members := 1; members <= 2; members++ {
		j.scale(members)
		g = j.waitGeneration(g.Number, members)
		var endpoints []string
		for _, seat := range g.Seats {
			endpoints = append(endpoints, fmt.Sprintf("%s:%d", seat.Address, seat.Ports[0]), fmt.Sprintf("%s:%d", seat.Address, seat.Ports[1]))
		}
		for rank, endpoint := range endpoints {
			name := fmt.Sprintf("%d.%d", g.Number, rank)
			want := []string{fmt.Sprintf("%d/%d", rank, 2*members), "--me=" + endpoint, strings.Join(endpoints, ","), untouched, "@{rank}"}
			if got := j.waitLines("args."+name, len(want)); !slices.Equal(got, want) {
				t.Errorf("worker %s got %q, want %q", name, got, want)
			}
			var world struct {
				Format, Generation int
				Members            []struct{ Alloc string }
			}
			data, err := os.ReadFile(filepath.Join(j.Dir, "world."+name))
			must(t, err)
			must(t, json.Unmarshal(data, &world))
			if world.Format != 1 || world.Generation != int(g.Number) || len(world.Members) != members || world.Members[rank/2].Alloc != g.Seats[rank/2].Alloc {
				t.Errorf("worker %s read %s", name, data)
			}
		}
	}
	j.finish()
	j.waitComplete(2)
}

func TestFrameworkRolesWaitForEachOther(t *testing.T) {
	t.Parallel()
	j := sharedCluster(t).prepareRoles(
		spec{Script: `echo "$ELASTIC_ROLE $ELASTIC_ROLE_RANK/$ELASTIC_ROLE_SIZE of $ELASTIC_WORLD_SIZE" >> "$SHARED/started"`},
		roleGroup{"learner", 1, map[string]any{"np": "2"}},
		roleGroup{"actor", 1, map[string]any{"np": "1", "nproc": 2}},
	).register()
	j.waitRun("a wait for the learners", func(record *run.Run) bool { return strings.Contains(record.Waiting, "learner") })
	holds(t, "no start without the second learner", 3*time.Second, func() error {
		if started := j.lines("started"); len(started) > 0 {
			return fmt.Errorf("%q started", started)
		}
		return nil
	})
	j.scale(2)
	j.waitFirstTry(3)
	want := []string{"actor 0/2 of 4", "actor 1/2 of 4", "learner 0/2 of 4", "learner 1/2 of 4"}
	if got := slices.Sorted(slices.Values(j.lines("started"))); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFrameworkMistakesFailTheJobByName(t *testing.T) {
	t.Parallel()
	diSpec := func(tasks string) string {
		return "di_engine { platform_spec = " + hclString(`{"tasks": [`+tasks+`]}`) + " }"
	}
	for name, mistake := range map[string]struct {
		spec spec
		want string
	}{
		"placeholder":     {spec{Config: `args = ["@{rnak}"]`}, `unknown placeholder "@{rnak}"`},
		"absent role":     {spec{Config: `args = ["@{hosts:ps}"]`}, `no role "ps"`},
		"topology":        {spec{Framework: "di-engine", Config: `di_engine { topology = "ring" }`}, `di_engine.topology = "ring"`},
		"node id":         {spec{Framework: "di-engine", Config: diSpec(`{}, {"attach_to": "$node.7"}`)}, `tasks[1]: attach_to has "$node.7"`},
		"too few tasks":   {spec{Framework: "di-engine", Count: 2, Config: diSpec(`{}`)}, "has no tasks[1]"},
		"not in the list": {spec{Framework: "paddle", Config: `paddle { ips = ["127.0.0.8", "127.0.0.9"] }`}, "127.0.0.1, is not in the list"},
		"paddle on IPv6":  {spec{Framework: "paddle", Config: `address = "::1"`}, "cannot use the IPv6 address ::1"},
		"tensorflow role": {spec{Framework: "tensorflow", Config: `role = "pserver"`}, `role = "pserver"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j := sharedCluster(t).run(mistake.spec)
			for _, alloc := range j.waitFailed(max(mistake.spec.Count, 1)) {
				must(t, containsAll(j.events(alloc.ID), mistake.want))
			}
			if strings.Contains(j.events(), "Generation 2") {
				t.Error("a mistake in the jobspec was tried again")
			}
		})
	}
}
