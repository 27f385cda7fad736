package framework

import (
	"slices"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/core/jobspec"
)

func withDI(block jobspec.DIEngine) func(*Task) { return func(t *Task) { t.Config.DIEngine = &block } }

func ditasks(count int, block jobspec.DIEngine, changes ...func(*Task)) []Task {
	return slices.Repeat([]Task{member("di-engine", "trainer", 1, append(changes, withDI(block))...)}, count)
}

func withSpec(tasks string) jobspec.DIEngine {
	return jobspec.DIEngine{PlatformSpec: `{"tasks": [` + tasks + `]}`}
}

func wantFlags(t *testing.T, l Launch, want string) {
	t.Helper()
	if got := strings.Join(l.Argv[1:], " "); got != want {
		t.Errorf("rank %d:\n got %s\nwant %s", l.Rank, got, want)
	}
}

func TestDIEngineMembersShareAnAddress(t *testing.T) {
	for topology, attach := range map[string]string{
		"alone": "",
		"star":  " --attach-to=tcp://[::1]:100,tcp://[::1]:101",
		"mesh":  " --attach-to=tcp://[::1]:100,tcp://[::1]:101,tcp://[::1]:200,tcp://[::1]:201",
	} {
		l := mustLaunch(t, ditasks(3, jobspec.DIEngine{Topology: strings.ToUpper(topology), ParallelWorkers: pointer(2)}, at("::1"))...)[2]
		wantFlags(t, l, "--mq-type=nng --topology="+topology+" --parallel-workers=2 --node-ids=4,5 --address=[::1] --ports=300,301"+attach)
		wantEnv(t, l, vars{"DI_RANK": "2", "DI_NODES": "::1,::1,::1"})
	}
}

func TestDIEngineMembersOfDifferentSizes(t *testing.T) {
	launches := mustLaunch(t,
		member("di-engine", "learner", 1, withDI(jobspec.DIEngine{ParallelWorkers: pointer(3)})),
		member("di-engine", "actor", 2, withDI(jobspec.DIEngine{Topology: "mesh"})))
	wantFlags(t, launches[2], "--mq-type=nng --topology=mesh --parallel-workers=1 --node-ids=4 --address=10.0.0.2 --ports=201 "+
		"--attach-to=tcp://10.0.0.1:100,tcp://10.0.0.1:101,tcp://10.0.0.1:102,tcp://10.0.0.2:200")
}

func TestDIEnginePlatformSpec(t *testing.T) {
	block := withSpec(`{"labels": "a,b", "attach_to": "$node.21, tcp://x:1", "main": "m.f"}, {"node_ids": "20", "ports": "7,9"}`)
	block.ParallelWorkers = pointer(2)
	const common = "--mq-type=nng --topology=alone --parallel-workers=2 "
	launches := mustLaunch(t, ditasks(2, block)...)
	wantFlags(t, launches[0], common+"--node-ids=0,1 --address=10.0.0.1 --ports=100,101 --attach-to=tcp://10.0.0.2:9,tcp://x:1 --labels=a,b --main=m.f")
	wantFlags(t, launches[1], common+"--node-ids=20,21 --address=10.0.0.2 --ports=7,9")

	own := mustLaunch(t, ditasks(2, block, withArgs("--attach-to", "tcp://y:2"))...)[0]
	wantFlags(t, own, "--attach-to tcp://y:2 "+common+"--node-ids=0,1 --address=10.0.0.1 --ports=100,101 --labels=a,b --main=m.f")
}

func TestDIEngineOverRedisKeepsNodeIDsUnique(t *testing.T) {
	l := mustLaunch(t, ditasks(2, jobspec.DIEngine{MQType: "redis", Topology: "mesh"})...)[1]
	wantFlags(t, l, "--mq-type=redis --topology=mesh --parallel-workers=1 --node-ids=1")
}

func TestDIEngineRefusals(t *testing.T) {
	wantRefusals(t, map[string][]Task{
		`topology = "ring"`:                           ditasks(1, jobspec.DIEngine{Topology: "ring"}),
		`mq_type = "kafka"`:                           ditasks(1, jobspec.DIEngine{MQType: "kafka"}),
		"parallel_workers = 0":                        ditasks(1, jobspec.DIEngine{ParallelWorkers: pointer(0)}),
		`args[1] = "--ports=1": leave it out`:         ditasks(1, jobspec.DIEngine{}, withArgs("-p", "--ports=1")),
		`platform_spec = "spec.json": want JSON`:      ditasks(1, jobspec.DIEngine{PlatformSpec: "spec.json"}),
		"it has no tasks":                             ditasks(1, withSpec("")),
		"has no tasks[2]: it lists 2":                 ditasks(3, withSpec("{}, {}")),
		`no tasks[1], which np = "1:2" may need`:      ditasks(1, withSpec("{}"), withNP(1, 2)),
		`tasks[0]: json: unknown field "lables"`:      ditasks(1, withSpec(`{"lables": "a"}`)),
		`tasks[1]: attach_to has "$node.9", but no`:   ditasks(1, withSpec(`{}, {"attach_to": "$node.9"}`)),
		`tasks[0]: attach_to has "$node.1", but no`:   ditasks(1, withSpec(`{"attach_to": "$node.1"}, {}`)),
		`"$node.0", which is the task itself`:         ditasks(1, withSpec(`{"attach_to": "$node.0"}`)),
		`attach_to has "$node.x": want`:               ditasks(1, withSpec(`{"attach_to": "$node.x"}`)),
		`attach_to has "node.1": want`:                ditasks(1, withSpec(`{"attach_to": "node.1"}`)),
		"tasks[1]: node id 1 belongs to tasks[0]":     ditasks(2, withSpec(`{"node_ids": 1}, {}`)),
		"tasks[1]: tcp://h:5 belongs to tasks[0] too": ditasks(2, withSpec(`{"ports": 5}, {"ports": 5}`), at("h")),
		"tasks[0]: ports: 70000 is not a port":        ditasks(1, withSpec(`{"ports": 70000}`)),
		"tasks[0]: -1: want a whole number":           ditasks(1, withSpec(`{"node_ids": -1}`)),
		`"1,2" has 2 numbers for 1 parallel workers`:  ditasks(1, withSpec(`{"node_ids": "1,2"}`)),
		`tasks[0]: address is "elsewhere"`:            ditasks(1, withSpec(`{"address": "elsewhere"}`)),
	})
}

func FuzzPlatformSpec(f *testing.F) {
	f.Add(`{"tasks": [{"node_ids": 10, "labels": "a"}, {"ports": "5,6", "attach_to": "$node.11,tcp://x:1"}]}`)
	f.Add(`{"tasks": [{"attach_to": "$node.2"}, {"attach_to": "$node.0", "ports": 65535}, null]}`)
	f.Fuzz(func(t *testing.T, spec string) {
		launches, err := launch(ditasks(2, jobspec.DIEngine{Topology: "mesh", ParallelWorkers: pointer(2), PlatformSpec: spec})...)
		if err != nil {
			return
		}
		var ids []string
		for _, l := range launches {
			list := strings.TrimPrefix(l.Argv[indexOfFlag(l.Argv, "--node-ids")], "--node-ids=")
			ids = append(ids, strings.Split(list, ",")...)
		}
		if slices.Sort(ids); len(slices.Compact(ids)) != 4 {
			t.Errorf("four processes have the node ids %q", ids)
		}
	})
}

func TestDIEngineFlagsReachDitaskInAShellLine(t *testing.T) {
	const flags = "'--mq-type=nng' '--topology=alone' '--parallel-workers=1' '--node-ids=1' '--address=10.0.0.2' '--ports=200'"
	bare := strings.ReplaceAll(flags, "'", "")
	inBash := func(line string) []Task {
		return ditasks(2, jobspec.DIEngine{}, withArgs("-ec", line), func(t *Task) { t.Config.Command = "/bin/bash" })
	}
	for line, want := range map[string]string{
		"ditask --main rl.main":                           "ditask --main rl.main " + flags,
		"echo ditask; exec /env/bin/ditask -m x >log # c": "echo ditask; exec /env/bin/ditask -m x " + flags + " >log # c",
		"cd rl && conda run ditask 2>&1 | tee log\n":      "cd rl && conda run ditask " + flags + " 2>&1 | tee log\n",
		`ditask --main rl.main "$@"`:                      `ditask --main rl.main "$@" /bin/bash ` + bare,
		"ditask --node-ids $RANK":                         "ditask --node-ids $RANK /bin/bash " + bare,
	} {
		wantFlags(t, mustLaunch(t, inBash(line)...)[1], "-ec "+want)
	}
	wantRefusals(t, map[string][]Task{"use di_engine.topology": inBash("ditask --topology mesh")})

	check := mustLaunch(t, inBash("./run.sh")...)[0].CheckProcess
	if done, err := check([]string{"/env/bin/python3", "/env/bin/ditask", "--main", "x"}); !done || err == nil {
		t.Errorf("a ditask without its flags passes: %v, %v", done, err)
	}
	if done, err := check([]string{"/env/bin/python3", "/env/bin/ditask", "--node-ids=0"}); !done || err != nil {
		t.Errorf("a ditask with its flags gives %v, %v", done, err)
	}
}
