package sim

import (
	"strings"
	"testing"

	"nomad-driver-elastic/internal/testkit/mutant"
)

// TestMutants shows that the checks can fail: each safeguard is cut out of a copy of the code in turn.
func TestMutants(t *testing.T) {
	for name, test := range map[string]struct {
		mutant.Edit
		want string
	}{
		// Consul does the comparison, so here it is the fake's. Package store cuts it out of the real request.
		"no check-and-set": {
			mutant.Edit{File: "store.go", Old: "if w.Index != stored.Index {", New: "if false {"},
			"guarantee 1",
		},
		"no stop barrier": {
			mutant.Edit{File: "../../core/rendezvous/forming.go", Old: "if len(holdouts) > 0 {", New: "if false {"},
			"guarantee 3",
		},
		"an incident is charged each time it is seen": {
			mutant.Edit{File: "../../core/rendezvous/forming.go", Old: "stopping {\n\t\tc.judge(", New: "c.next.Incident != nil {\n\t\tc.judge("},
			"cost more than one restart",
		},
		"the crashes that a lost member causes are charged": {
			mutant.Edit{File: "../../core/rendezvous/forming.go", Old: "c.next.Incident = c.withDepartures(*c.stored.Incident)", New: ""},
			"cost a restart although no worker failed by itself",
		},
		"a copy counts although it lacks a piece": {
			mutant.Edit{File: "../../core/rendezvous/resume.go", Old: "byID[piece.CopyID] = make([][]holding, piece.Of)", New: "piece.Of, piece.Index, byID[piece.CopyID] = 1, 0, make([][]holding, 1)"},
			"guarantee 13",
		},
		"a leaver takes its state with it": {
			mutant.Edit{File: "../../core/rendezvous/handover.go", Old: "handover.Bequests = c.bequeath(copies[0], heirs)", New: ""},
			"guarantee 14: a planned change lost",
		},
	} {
		t.Run(name, func(t *testing.T) {
			output := mutant.Fail(t, test.Edit, "-run", "^TestSeeds$", "-failures", "30")
			if !strings.Contains(output, test.want) {
				t.Errorf("no seed failed with %q:\n%s", test.want, output)
			}
		})
	}
}
