package metrics

import (
	"strings"
	"testing"
	"time"

	"nomad-driver-elastic/internal/rendezvous"
	"nomad-driver-elastic/internal/store"
)

func TestDescribe(t *testing.T) {
	run := func(generation uint64, phase rendezvous.Phase) *rendezvous.Run {
		return &rendezvous.Run{ID: "r", Phase: phase, Generation: rendezvous.Generation{Number: generation}}
	}
	odd, static, frozen := store.JobID{Job: "a\"b\\\n} 1\xff"}, store.JobID{Job: "static"}, store.JobID{Job: "frozen"}
	page := Describe(Node{Members: []Member{
		{odd, rendezvous.Training, run(2, rendezvous.Running)},
		{odd, rendezvous.Waiting, run(2, rendezvous.Forming)},
		{odd, rendezvous.Stopping, run(1, rendezvous.Forming)},
		{static, rendezvous.Training, nil},
		{frozen, Unresponsive, nil},
	}}, time.Now())
	const oddLabels = `{namespace="",nomad_job="a\"b\\\n} 1` + "\ufffd" + `"}`
	for part, want := range map[string]int{
		"\nelastic_generation" + oddLabels + " 2\n":           1,
		"\nelastic_training" + oddLabels + " 0\n":             1,
		`elastic_training{namespace="",nomad_job="static"} 1`: 1,
		`elastic_training{namespace="",nomad_job="frozen"}`:   0,
		`nomad_job="frozen",state="unresponsive"} 1`:          1,
		"# TYPE elastic_training gauge\n":                     1,
		"# TYPE elastic_restarts_total counter\n":             1,
	} {
		if got := strings.Count(page, part); got != want {
			t.Errorf("%q is there %d times, want %d:\n%s", part, got, want, page)
		}
	}
}
