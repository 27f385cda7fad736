package doctor

import (
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/base/version"
)

func TestNotEnforcedComesFromAttributes(t *testing.T) {
	node := &nomad.Node{Attributes: map[string]string{
		"driver.elastic.version": version.Version, "driver.elastic.prefix": "elastic",
		"driver.elastic.enforces.user": "true", "driver.elastic.enforces.memory": "true", "driver.exec": "false",
	}}
	if findings := examineDriver(node, "elastic"); len(findings) > 0 {
		t.Errorf("with everything enforced, got %v", findings)
	}
	node.Attributes["driver.elastic.enforces.memory"] = "false"
	node.Attributes["driver.elastic.enforces.network"] = "false"
	findings := examineDriver(node, "elastic")
	if len(findings) != 1 || findings[0].Severity != Warning || findings[0].What != "not enforced: memory limits, network" {
		t.Errorf("got %v", findings)
	}
}

func TestLowLockedMemoryIsAWarning(t *testing.T) {
	for limit, count := range map[string]int{"unlimited": 0, "8192 KiB": 1} {
		findings := examineDriver(&nomad.Node{Attributes: map[string]string{
			"driver.elastic.version": version.Version, "driver.elastic.prefix": "elastic", "driver.elastic.locked_memory": limit,
		}}, "elastic")
		if len(findings) != count || count > 0 && !strings.Contains(findings[0].What, limit) {
			t.Errorf("%s gave %v", limit, findings)
		}
	}
}
