package driver

import (
	"encoding/json"
	"testing"

	"nomad-driver-elastic/internal/nomadplugin"
	"nomad-driver-elastic/internal/testkit/golden"
)

func TestReleasedHandlesOpenWhole(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		stored := r.Read("driver/handle.json")
		h, err := decodeHandle(nomadplugin.Handle{Version: 1, State: stored})
		if err != nil {
			t.Fatal(err)
		}
		again, err := h.encode()
		if err != nil {
			t.Fatal(err)
		}
		golden.Whole(t, stored, json.RawMessage(again.State))
	})
}
