// Package mutant lets a test show that other tests notice a fault in the code.
package mutant

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Edit replaces the one place in a file that holds Old.
type Edit struct{ File, Old, New string }

// Fail runs go test with args in the current package, on an edited copy of a file. It requires a
// test to fail, and returns the output.
func Fail(t *testing.T, edit Edit, args ...string) string {
	t.Helper()
	original, err := filepath.Abs(edit.File)
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(original)
	if err != nil {
		t.Fatal(err)
	}
	if n := strings.Count(string(source), edit.Old); n != 1 {
		t.Fatalf("the edit no longer applies: %s has %q %d times", edit.File, edit.Old, n)
	}
	dir := t.TempDir()
	edited, overlay := filepath.Join(dir, "edited.go"), filepath.Join(dir, "overlay.json")
	replace, err := json.Marshal(map[string]any{"Replace": map[string]string{original: edited}})
	err = errors.Join(err, os.WriteFile(overlay, replace, 0o600),
		os.WriteFile(edited, []byte(strings.Replace(string(source), edit.Old, edit.New, 1)), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	args = append([]string{"test", "-trimpath", "-vet=off", "-count=1", "-overlay", overlay, "."}, args...)
	output, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
	if err == nil || !strings.Contains(string(output), "--- FAIL") {
		t.Fatalf("no test failed on the edited code (%v):\n%s", err, output)
	}
	return string(output)
}
