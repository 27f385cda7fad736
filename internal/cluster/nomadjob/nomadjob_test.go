package nomadjob

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/core/run"
)

func group(name string, config map[string]any) *nomad.TaskGroup {
	return nomad.NewTaskGroup(name, 2).AddTask(&nomad.Task{Name: "train", Driver: DriverName, Config: config}).AddTask(nomad.NewTask("sidecar", "exec"))
}

func TestSlots(t *testing.T) {
	job := &nomad.Job{TaskGroups: []*nomad.TaskGroup{
		group("a", nil), group("b", map[string]any{"role": " PServer"}), group("c", map[string]any{"role": "${NOMAD_META_role}"}),
	}}
	job.TaskGroups[0].ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(1)}
	want := []run.Slot{
		{Group: "a", Task: "train", Role: "trainer", Count: 2, Movable: true},
		{Group: "b", Task: "train", Role: "pserver", Count: 2},
		{Group: "c", Task: "train", Count: 2},
	}
	if diff := cmp.Diff(want, Slots(job)); diff != "" {
		t.Error(diff)
	}
}

func TestConflict(t *testing.T) {
	for _, c := range []struct {
		other map[string]any
		want  string
	}{
		{map[string]any{"np": " 2:2"}, "<nil>"},
		{map[string]any{"np": "3", "role": "ps"}, "<nil>"},
		{map[string]any{"np": "${NOMAD_META_np}"}, "<nil>"},
		{map[string]any{"np": "3"}, `the members of role "trainer" disagree on np: group "a" has np = "2", group "b" has np = "3"`},
		{nil, `the members of role "trainer" disagree on np: group "a" has np = "2", group "b" has no np`},
	} {
		job := &nomad.Job{TaskGroups: []*nomad.TaskGroup{group("a", map[string]any{"np": 2.0}), group("b", c.other)}}
		if got := fmt.Sprint(conflict(job)); got != c.want {
			t.Errorf("beside %v: got %s, want %s", c.other, got, c.want)
		}
	}
}

func TestBlocked(t *testing.T) {
	job := &nomad.Job{TaskGroups: []*nomad.TaskGroup{group("a", nil)}}
	job.TaskGroups[0].Tasks[0].Resources = &nomad.Resources{Devices: []*nomad.RequestedDevice{{Name: "nvidia/gpu"}}}
	for want, metric := range map[string]*nomad.AllocationMetric{
		"1 allocation is blocked: out of nvidia/gpu":             {DimensionExhausted: map[string]int{"devices: no devices match request": 1}},
		"3 allocations are blocked: out of memory":               {DimensionExhausted: map[string]int{"memory": 2}, CoalescedFailures: 2},
		"1 allocation is blocked: no node has enough nvidia/gpu": {ConstraintFiltered: map[string]int{"missing devices": 1}},
	} {
		failed := &nomad.Evaluation{Status: nomad.EvalStatusComplete, FailedTGAllocs: map[string]*nomad.AllocationMetric{"a": metric}}
		if got := blocked(job, []*nomad.Evaluation{failed, {Status: nomad.EvalStatusBlocked}}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		if got := blocked(job, []*nomad.Evaluation{failed}); got != "" {
			t.Errorf("with nothing blocked any more, got %q", got)
		}
	}
}
