package driver

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// Nomad holds handles of this shape for running jobs, so the file must never be changed.
func TestHandleOfFormat1OpensWhole(t *testing.T) {
	stored, err := os.ReadFile(filepath.Join("testdata", "handle-1.json"))
	if err != nil {
		t.Fatal(err)
	}
	h, err := decodeHandle(&pb.TaskHandle{Version: 1, DriverState: stored})
	if err != nil {
		t.Fatal(err)
	}
	again, err := h.encode(nil)
	var want, got any
	if err != nil || json.Unmarshal(stored, &want) != nil || json.Unmarshal(again.GetDriverState(), &got) != nil {
		t.Fatalf("not JSON: %s, %v", again.GetDriverState(), err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the handle lost something:\n%s", diff)
	}
}

func TestUnusableHandlesAreRefused(t *testing.T) {
	for want, stored := range map[string]*pb.TaskHandle{
		"format 2":       {Version: 2, DriverState: []byte(`{}`)},
		"names no agent": {Version: 1, DriverState: []byte(`{}`)},
		"damaged":        {Version: 1, DriverState: []byte(`{"agent`)},
	} {
		if _, err := decodeHandle(stored); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTaskThatEndedWhileTheDriverWasAway(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "member")
	h := handle{Agent: api.Ref{Dir: api.StateDir(dir)}, Member: "m", Static: true}
	h.Sandbox.ID = "handle-test"
	stored, err := h.encode(&pb.TaskConfig{Id: "task"})
	if err != nil || os.Mkdir(dir, 0o700) != nil || os.WriteFile(filepath.Join(dir, "result"), []byte(`{"format":1,"code":9,"message":"rank 3\u001b"}`), 0o600) != nil {
		t.Fatal("cannot lay out the agent's state", err)
	}
	d := &driver{events: make(eventQueue, 1), tasks: map[string]*task{}}
	if _, err := d.RecoverTask(t.Context(), &pb.RecoverArgs{Handle: stored}); err != nil {
		t.Fatal(err)
	}
	ref := &pb.TaskRef{TaskId: "task"}
	if reply, err := d.WaitTask(t.Context(), ref); err != nil || reply.GetResult().GetExitCode() != 9 || (<-d.events).GetMessage() != `rank 3\x1b` {
		t.Errorf("WaitTask: %v, %v", reply, err)
	}
	if reply, err := d.InspectTask(t.Context(), ref); err != nil || reply.GetTask().GetState() != pb.TaskState_TASK_STATE_EXITED {
		t.Errorf("InspectTask: %v, %v", reply, err)
	}
	_, err = d.DestroyTask(t.Context(), &pb.DestroyArgs{TaskId: "task"})
	if _, statErr := os.Stat(dir); err != nil || !os.IsNotExist(statErr) {
		t.Errorf("DestroyTask: %v; the state directory: %v", err, statErr)
	}
}
