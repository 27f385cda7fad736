package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/core/run"
)

type ditaskCall struct {
	Env  map[string]string
	Args []string
}

// ditaskCalls returns, for each rank, ditask under its Kubernetes platform and then under the driver.
func ditaskCalls(t *testing.T, block jobspec.DIEngine, members int) (calls []ditaskCall) {
	t.Helper()
	g := run.Generation{Number: 1}
	for rank := range members {
		seat := run.Seat{Role: jobspec.DefaultRole, Address: fmt.Sprintf("host-%d", rank), Workers: 1}
		for process := range *block.ParallelWorkers {
			seat.Ports = append(seat.Ports, 50515+process)
		}
		g.Seats = append(g.Seats, seat)
	}
	theirs := []string{"--platform=k8s", "--topology=" + block.Topology, "--parallel-workers=" + strconv.Itoa(*block.ParallelWorkers)}
	if block.PlatformSpec != "" {
		theirs = append(theirs, "--platform-spec="+block.PlatformSpec)
	}
	task := framework.Task{Workers: 1, Config: jobspec.Config{Framework: "di-engine", Role: jobspec.DefaultRole, DIEngine: &block}}
	for rank := range members {
		launches, err := framework.Workers(task, g, rank, "/shared")
		must(t, err)
		env := map[string]string{"DI_RANK": launches[0].Env["DI_RANK"], "DI_NODES": launches[0].Env["DI_NODES"]}
		calls = append(calls, ditaskCall{env, theirs}, ditaskCall{env, launches[0].Argv[1:]})
	}
	return calls
}

func TestFrameworkDIEngineAgreesWithItsOwnParser(t *testing.T) {
	t.Parallel()
	python := pythonEnv(t, "di-engine")
	heavy(t)
	const platformSpec = `{"type": "k8s", "tasks": [
		{"labels": "collect,league", "node_ids": 100},
		{"node_ids": 200, "ports": 40000},
		{"labels": "learn", "attach_to": "$node.200,tcp://elsewhere:9,$node.100"},
		{"labels": "evaluate", "node_ids": 300, "ports": 41000, "attach_to": "$node.100"},
		{}]}`
	var calls []ditaskCall
	for _, topology := range []string{"alone", "mesh", "star"} {
		for processes := 1; processes <= 3; processes++ {
			block := jobspec.DIEngine{Topology: topology, ParallelWorkers: &processes}
			for _, members := range []int{1, 2, 3, 8} {
				calls = append(calls, ditaskCalls(t, block, members)...)
			}
			block.PlatformSpec = platformSpec
			calls = append(calls, ditaskCalls(t, block, 5)...)
		}
	}

	input, err := json.Marshal(calls)
	must(t, err)
	path := filepath.Join(t.TempDir(), "sockets.json")
	cmd := exec.CommandContext(t.Context(), python, filepath.Join("testdata", "ditask_sockets.py"), path)
	cmd.Stdin = bytes.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	var sockets [][]string
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(data, &sockets))
	if len(sockets) != len(calls) {
		t.Fatalf("ditask answered %d of %d calls", len(sockets), len(calls))
	}
	for i := 0; i < len(calls); i += 2 {
		if theirs, ours := sockets[i], sockets[i+1]; len(theirs) == 0 || !slices.Equal(theirs, ours) {
			t.Errorf("%v\nDI-engine: %q\ndriver:    %q", calls[i], theirs, ours)
		}
	}
}
