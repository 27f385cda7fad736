package golden_test

import (
	"encoding/json"
	"testing"

	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/testkit/golden"
)

// Users' scripts read elastic status --json, so every field that a release printed must still be printed.
func TestStatusJSON(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		for name, value := range map[string]any{"cli/status.json": &report.Job{}, "cli/status-list.json": &report.List{}} {
			must(t, json.Unmarshal(r.Read(name), value))
			golden.Whole(t, r.Read(name), value)
		}
	})
}
