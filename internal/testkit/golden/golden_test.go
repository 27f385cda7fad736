package golden_test

import (
	"encoding/json"
	"testing"

	"nomad-driver-elastic/internal/testkit/golden"
)

// verdict notes a failure in place of the test that it wraps.
type verdict struct {
	testing.TB
	failed bool
}

func (v *verdict) Errorf(string, ...any) { v.failed = true }

func TestWholeAllowsOnlyAddedFields(t *testing.T) {
	const stored = `{"a": [{"b": 9007199254740993}]}`
	for read, whole := range map[string]bool{
		`{"a": [{"b": 9007199254740993, "c": 1}], "d": 1}`: true,
		`{"a": [{"b": 9007199254740992}]}`:                 false,
		`{"a": [{"b": 9007199254740993}, {}]}`:             false,
		`{"a": [{}]}`:                                      false,
		`{}`:                                               false,
	} {
		v := &verdict{TB: t}
		golden.Whole(v, []byte(stored), json.RawMessage(read))
		if v.failed == whole {
			t.Errorf("%s counts as whole: %v", read, !v.failed)
		}
	}
}
