package e2e

import (
	"path/filepath"
	"strings"
	"testing"
)

// The examples fit a line to these weights.
const learnedWeights = "learned 2.00 -3.00 0.50 1.00"

func TestFrameworkExamples(t *testing.T) {
	t.Parallel()
	// Each of two processes sees half of the 32 batches. Alone, it would see them all.
	halves := []string{"process 0 of 2 saw 16 batches, " + learnedWeights, "process 1 of 2 saw 16 batches, " + learnedWeights}
	for _, example := range []struct {
		env, file string
		members   int
		want      []string
	}{
		{"accelerate", "job", 2, halves},
		{"lightning", "job", 2, halves},
		{"deepspeed", "job", 2, halves},
		{"jax", "job", 3, []string{"process 0 of 3: sum 6", "process 1 of 3: sum 6", "process 2 of 3: sum 6"}},
		{"tensorflow", "job", 2, []string{"chief 0 of 2 replicas " + learnedWeights, "worker 0 of 2 replicas " + learnedWeights}},
		{"tensorflow", "ps", 3, []string{"the chief " + learnedWeights}},
		{"paddle-ps", "job", 4, []string{"trainer 0 of 2 learned 2.0 -3.0 0.5 1.0", "trainer 1 of 2 learned 2.0 -3.0 0.5 1.0"}},
	} {
		t.Run(example.env+"-"+example.file, func(t *testing.T) {
			t.Parallel()
			python := pythonEnv(t, example.env)
			heavy(t)
			j := sharedCluster(t).example(example.env+"/"+example.file+".nomad.hcl", "python="+python)
			j.waitFirstTry(example.members)
			j.waitLog(example.want...)
		})
	}
}

// waitFirstTry waits for the job to succeed, and fails the test if that took a second generation.
func (j *job) waitFirstTry(members int) {
	j.t.Helper()
	j.waitComplete(members)
	if events := j.events(); !strings.Contains(events, "Generation 1") || strings.Contains(events, "Generation 2") {
		j.t.Fatalf("want one generation, got:\n%s", events)
	}
}

// All three members share one address, which DI-engine's own platform cannot do.
func TestFrameworkDIEnginePassesMessages(t *testing.T) {
	t.Parallel()
	for topology, want := range map[string][]string{
		"mesh": {"node 0 heard [1, 2], total 5", "node 1 heard [0, 2], total 5", "node 2 heard [0, 1], total 5"},
		"star": {"node 0 heard [1, 2], total 5", "node 1 heard [0], total 5", "node 2 heard [0], total 5"},
	} {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			ditask := filepath.Join(filepath.Dir(pythonEnv(t, "di-engine")), "ditask")
			heavy(t)
			j := sharedCluster(t).example("di-engine/job.nomad.hcl", "ditask="+ditask, "topology="+topology)
			j.waitFirstTry(3)
			j.waitLog(want...)
		})
	}
}

func TestFrameworkJAXOverIPv6(t *testing.T) {
	t.Parallel()
	python := pythonEnv(t, "jax")
	heavy(t)
	j := sharedCluster(t).prepareExample("jax/job.nomad.hcl", "python="+python)
	j.Spec.TaskGroups[0].Tasks[0].Config["address"] = "::1"
	j.register().waitFirstTry(3)
	j.waitLog("process 2 of 3: sum 6")
}
