package framework

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
)

// unset stands for a variable that must be absent.
const unset = "<unset>"

type vars = map[string]string

// member is a Task, changed as a test needs.
func member(framework, role string, workers int, changes ...func(*Task)) Task {
	t := Task{
		Config: jobspec.Config{Command: "run", Framework: framework, Role: role},
		Job:    "job", Workers: workers, Interface: "eth1", LogDir: "/logs",
	}
	for _, change := range changes {
		change(&t)
	}
	return t
}

func withEnv(env vars) func(*Task)        { return func(t *Task) { t.Env = env } }
func withArgs(args ...string) func(*Task) { return func(t *Task) { t.Config.Args = args } }
func at(address string) func(*Task)       { return func(t *Task) { t.Address = address } }

func withDevices(kind, visibleEnv string, ids ...string) func(*Task) {
	return func(t *Task) { t.Devices = grant.Devices{Type: kind, VisibleEnv: visibleEnv, IDs: ids} }
}

func withGPUs(ids ...string) func(*Task) { return withDevices("gpu", grant.CUDAVisibleEnv, ids...) }

func withNP(least, most int) func(*Task) {
	return func(t *Task) { t.Config.Policy.NP = run.NP{Min: least, Max: most} }
}

// launch seats members in order and returns all their workers by rank. Node rank N is at
// 10.0.0.N+1 with the ports from 100*(N+1), and its lead port is 9000+N.
func launch(members ...Task) ([]Launch, error) {
	g := run.Generation{Number: 4, Restarts: 1, LeadPorts: map[string]int{}}
	for i := range members {
		t := &members[i]
		if t.Address == "" {
			t.Address = fmt.Sprintf("10.0.0.%d", i+1)
		}
		traits, err := Inspect(*t)
		if err != nil {
			return nil, err
		}
		g.Seats = append(g.Seats, run.Seat{
			Alloc: fmt.Sprintf("alloc-%d", i), Node: fmt.Sprintf("node-%d", i), Role: t.Config.Role, Address: t.Address,
			Workers: t.Workers, Ports: sequence(100*(i+1), traits.Ports), DeviceType: t.Devices.Type,
		})
		if g.LeadPorts[t.Config.Role] == 0 {
			g.LeadPorts[t.Config.Role] = 9000 + i
		}
	}
	var all []Launch
	for i, t := range members {
		launches, err := Workers(t, g, i, "/shared")
		if err != nil {
			return nil, err
		}
		all = append(all, launches...)
	}
	return all, nil
}

func mustLaunch(t *testing.T, members ...Task) []Launch {
	t.Helper()
	launches, err := launch(members...)
	if err != nil {
		t.Fatal(err)
	}
	return launches
}

func wantEnv(t *testing.T, l Launch, want vars) {
	t.Helper()
	for name, value := range want {
		got, set := l.Env[name]
		if !set {
			got = unset
		}
		if got != value {
			t.Errorf("rank %d: %s = %q, want %q", l.Rank, name, got, value)
		}
	}
}

// wantColumn checks one variable of every worker, as "a | b | c".
func wantColumn(t *testing.T, launches []Launch, name, want string) {
	t.Helper()
	var values []string
	for _, l := range launches {
		values = append(values, l.Env[name])
	}
	if got := strings.Join(values, " | "); got != want {
		t.Errorf("%s = %s, want %s", name, got, want)
	}
}

// wantRefusals checks that each list of members fails with an error that holds its key.
func wantRefusals(t *testing.T, cases map[string][]Task) {
	t.Helper()
	for want, members := range cases {
		if _, err := launch(members...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %s", err, want)
		}
	}
}

func TestEveryFrameworkGetsTheCommonVariables(t *testing.T) {
	for _, name := range Names() {
		own := vars{"ELASTIC_RANK": "99", "CUDA_VISIBLE_DEVICES": "0", "MINE": "kept"}
		task := member(name, "trainer", 3, withEnv(maps.Clone(own)))
		l := mustLaunch(t, member(name, "trainer", 2), member(name, "trainer", 1), task)[4]
		wantEnv(t, l, vars{
			"ELASTIC_GENERATION": "4", "ELASTIC_RESTART_COUNT": "1", "ELASTIC_RANK": "4", "ELASTIC_WORLD_SIZE": "6",
			"ELASTIC_LOCAL_RANK": "1", "ELASTIC_LOCAL_SIZE": "3", "ELASTIC_NODE_RANK": "2", "ELASTIC_NUM_NODES": "3",
			"ELASTIC_ROLE": "trainer", "ELASTIC_MASTER_ADDR": "10.0.0.1", "ELASTIC_MASTER_PORT": "9000",
			"ELASTIC_WORLD_FILE": "/shared/world.json", "CUDA_VISIBLE_DEVICES": "", "MINE": "kept",
		})
		if l.LogName != "workerlog.1" || l.Argv[0] != "run" || !maps.Equal(task.Env, own) {
			t.Errorf("%s: log %q, argv %q, the task's env %q", name, l.LogName, l.Argv, task.Env)
		}
	}
}

func TestNoGenerationChangesTheBaseEnvironment(t *testing.T) {
	for _, name := range Names() {
		task := member(name, "trainer", 2, withGPUs("a", "b"), withEnv(vars{"http_proxy": "http://proxy", "no_proxy": "x"}))
		for i, l := range mustLaunch(t, task) {
			wantEnv(t, l, BaseEnv(task, i))
		}
	}
}

func TestOtherRanksKnowOfRankZerosStore(t *testing.T) {
	for _, name := range []string{"torch", "paddle", "jax"} {
		if l := mustLaunch(t, member(name, "trainer", 2)); l[0].Store != "" || l[1].Store != "10.0.0.1:9000" {
			t.Errorf("%s: stores %q and %q", name, l[0].Store, l[1].Store)
		}
	}
}

func TestTasksAreRefused(t *testing.T) {
	bridged := func(t *Task) { t.Bridged = true }
	cases := map[string][]Task{
		`framework = "mxnet": want one of di-engine, jax,`: {member("mxnet", "trainer", 1)},
		"a paddle block needs":                             {member("torch", "trainer", 1, withPaddle(jobspec.Paddle{}))},
		"a di_engine block needs":                          {member("none", "trainer", 1, withDI(jobspec.DIEngine{}))},
		"argument 1 of the worker would have":              {member("none", "trainer", 1, withArgs(strings.Repeat("@{address}", 20000)))},
		"BIG would have 131072 bytes":                      {member("none", "trainer", 1, withEnv(vars{"BIG": strings.Repeat("x", 128<<10)}))},
	}
	for _, name := range slices.DeleteFunc(Names(), func(name string) bool { return name == "none" }) {
		cases[fmt.Sprintf("%q cannot work behind the mapped ports", name)] = []Task{member(name, "trainer", 1, bridged)}
	}
	wantRefusals(t, cases)
	mustLaunch(t, member("none", "trainer", 1, bridged))
}

func TestADamagedGenerationIsAnError(t *testing.T) {
	own := run.Seat{Role: "trainer", Workers: 1}
	for name, seats := range map[string][]run.Seat{
		"no seats":          nil,
		"another size":      {{Role: "trainer", Workers: 2}},
		"another role":      {{Role: "pserver", Workers: 1}},
		"a peer of no size": {own, {Role: "trainer"}},
		"no ports":          {own},
	} {
		if _, err := Workers(member("paddle", "trainer", 1), run.Generation{Seats: seats}, 0, "/shared"); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func TestWorldFile(t *testing.T) {
	launches := mustLaunch(t, member("none", "a", 2), member("jax", "b", 1, withGPUs("0")), member("none", "a", 1))
	const expected = `{"format": 1, "job": "job", "generation": 4, "restart_count": 1,
	"world_size": 4, "num_nodes": 3, "master_addr": "10.0.0.1", "master_port": 9000,
	"roles": {
		"a": {"world_size": 3, "num_nodes": 2, "master_addr": "10.0.0.1", "master_port": 9000},
		"b": {"world_size": 1, "num_nodes": 1, "master_addr": "10.0.0.2", "master_port": 9001}},
	"members": [
		{"node_rank": 0, "role": "a", "node": "node-0", "alloc": "alloc-0", "address": "10.0.0.1", "workers": 2,
		 "first_rank": 0, "first_role_rank": 0, "ports": [100, 101], "device_type": ""},
		{"node_rank": 1, "role": "b", "node": "node-1", "alloc": "alloc-1", "address": "10.0.0.2", "workers": 1,
		 "first_rank": 2, "first_role_rank": 0, "ports": [], "device_type": "gpu"},
		{"node_rank": 2, "role": "a", "node": "node-2", "alloc": "alloc-2", "address": "10.0.0.3", "workers": 1,
		 "first_rank": 3, "first_role_rank": 2, "ports": [300], "device_type": ""}]}`
	decode := func(data []byte) (value any) {
		if err := json.Unmarshal(data, &value); err != nil {
			t.Fatal(err)
		}
		return value
	}
	for _, l := range launches {
		if diff := cmp.Diff(decode([]byte(expected)), decode(l.Files["world.json"])); diff != "" {
			t.Errorf("rank %d (-want +got):\n%s", l.Rank, diff)
		}
	}
}
