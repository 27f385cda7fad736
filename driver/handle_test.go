package driver

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/base/format"
	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/nomadplugin"
)

// Nomad holds such handles for running jobs, so the files must never be changed.
func TestHandleOfFormat1IsWrittenBackByteForByte(t *testing.T) {
	for _, name := range []string{"handle-1.json", "handle-1-every-field.json", "handle-1-fewest-fields.json"} {
		text, err := os.ReadFile(filepath.Join("testdata", name))
		var want bytes.Buffer
		if err != nil || json.Compact(&want, text) != nil {
			t.Fatalf("%s is not JSON: %v", name, err)
		}
		h, err := decodeHandle(nomadplugin.Handle{Version: 1, State: text})
		if err != nil {
			t.Fatal(err)
		}
		got, err := h.encode()
		if err != nil || got.Version != 1 || string(got.State) != want.String() {
			t.Errorf("%s became version %d, %v:\n%s", name, got.Version, err, got.State)
		}
	}
}

func TestUnusableHandlesAreRefused(t *testing.T) {
	for want, stored := range map[string]nomadplugin.Handle{
		"format is 2":       {Version: 2, State: []byte(`{}`)},
		"no format version": {State: []byte(`{}`)},
		"names no agent":    {Version: 1, State: []byte(`{}`)},
		"damaged":           {Version: 1, State: []byte(`{"agent`)},
	} {
		_, err := decodeHandle(stored)
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, format.ErrNewer) != (stored.Version > 1) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTaskThatEndedWhileTheDriverWasAway(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "member")
	h := handle{Agent: api.Ref{Dir: api.StateDir(dir)}, Member: "m", Static: true}
	h.Sandbox.ID = "handle-test"
	stored, err := h.encode()
	if err != nil || os.Mkdir(dir, 0o700) != nil || os.WriteFile(filepath.Join(dir, "result"), []byte(`{"format":1,"code":9,"message":"rank 3\u001b"}`), 0o600) != nil {
		t.Fatal("cannot lay out the agent's state", err)
	}
	d := &driver{events: make(eventQueue, 1), tasks: map[string]*task{}, recoveredDevices: map[taskKey]grant.Files{}}
	if err := d.RecoverTask(&nomadplugin.Task{ID: "task"}, stored); err != nil {
		t.Fatal(err)
	}
	if reply, err := d.WaitTask(t.Context(), "task"); err != nil || reply.Code != 9 || (<-d.events).Message != `rank 3\x1b` {
		t.Errorf("WaitTask: %v, %v", reply, err)
	}
	if reply, err := d.InspectTask(t.Context(), "task"); err != nil || reply.Exit == nil {
		t.Errorf("InspectTask: %v, %v", reply, err)
	}
	err = d.DestroyTask(t.Context(), "task", false)
	if _, statErr := os.Stat(dir); err != nil || !os.IsNotExist(statErr) {
		t.Errorf("DestroyTask: %v; the state directory: %v", err, statErr)
	}
}
