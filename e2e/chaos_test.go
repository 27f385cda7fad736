package e2e

import (
	"fmt"
	"os/exec"
	"testing"

	"nomad-driver-elastic/internal/testkit/chaos/check"
)

// A short chaos run, with one fault of each kind, and one kill at each moment.
// The seed is one whose faults overlap so that there are few restarts to wait for.
func TestChaos(t *testing.T) {
	t.Parallel()
	needRoot(t)
	needProgram(t, "ip")
	needProgram(t, "nft")
	heavy(t)
	output, err := exec.Command("make", "-C", repo, "chaos", fmt.Sprint("FAULTS=", len(check.Kinds)), "SEED=144559").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, kind := range check.Kinds {
		must(t, containsAll(string(output), "("+string(kind), "PASS"))
	}
	for _, moment := range check.Moments {
		must(t, containsAll(string(output), fmt.Sprintf("Kills during the %s: 1 of 1 hit", moment)))
	}
}
