package metrics

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

func TestPage(t *testing.T) {
	record := func(generation uint64, phase run.Phase) *run.Run {
		return &run.Run{ID: "r", Phase: phase, Generation: run.Generation{Number: generation}}
	}
	odd, static, frozen := store.JobID{Job: "a\"b\\\n} 1\xff"}, store.JobID{Job: "static"}, store.JobID{Job: "frozen"}
	node := Node{Members: []Member{
		{odd, run.Training, record(2, run.Running)},
		{odd, run.Waiting, record(2, run.Forming)},
		{odd, run.Stopping, record(1, run.Forming)},
		{static, run.Training, nil},
		{frozen, Unresponsive, nil},
	}}
	reply := httptest.NewRecorder()
	handler(func() Node { return node }, hclog.NewNullLogger()).ServeHTTP(reply, httptest.NewRequest("GET", "/metrics", nil))
	page := reply.Body.String()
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
