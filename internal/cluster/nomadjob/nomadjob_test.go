package nomadjob

import (
	"fmt"
	"strings"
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
	for _, c := range []struct {
		metric   nomad.AllocationMetric
		obstacle run.Obstacle
		sentence string
	}{
		{
			nomad.AllocationMetric{DimensionExhausted: map[string]int{"devices: no devices match request": 1}},
			run.NoRoom, "1 allocation is blocked: out of nvidia/gpu",
		},
		{
			nomad.AllocationMetric{DimensionExhausted: map[string]int{"memory": 2}, CoalescedFailures: 2},
			run.NoRoom, "3 allocations are blocked: out of memory",
		},
		{
			nomad.AllocationMetric{ConstraintFiltered: map[string]int{"missing devices": 1}},
			run.NoNode, "1 allocation is blocked: no node has enough nvidia/gpu",
		},
		{nomad.AllocationMetric{}, run.NoNode, "1 allocation is blocked: no node is eligible"},
	} {
		failed := &nomad.Evaluation{
			Status: nomad.EvalStatusComplete, FailedTGAllocs: map[string]*nomad.AllocationMetric{"a": &c.metric},
		}
		obstacle, sentence := unplaced(job, []*nomad.Evaluation{failed, {Status: nomad.EvalStatusBlocked}}, nil)
		if obstacle != c.obstacle || sentence != c.sentence {
			t.Errorf("got %q and %q, want %q and %q", obstacle, sentence, c.obstacle, c.sentence)
		}
		if obstacle, sentence := unplaced(job, []*nomad.Evaluation{failed}, nil); obstacle != "" || sentence != "" {
			t.Errorf("with nothing blocked any more, got %q and %q", obstacle, sentence)
		}
	}
}

func TestDrained(t *testing.T) {
	job := &nomad.Job{Type: new(nomad.JobTypeBatch)}
	stopped := &nomad.AllocationListStub{Name: "train.a[0]", DesiredDescription: "alloc is being migrated"}
	obstacle, sentence := unplaced(job, nil, []*nomad.AllocationListStub{stopped})
	if obstacle != run.Drained || !strings.HasPrefix(sentence, "a drain stopped 1 of") {
		t.Errorf("got %q and %q", obstacle, sentence)
	}
	replacement := &nomad.AllocationListStub{
		Name: stopped.Name, ClientStatus: nomad.AllocClientStatusPending, DesiredStatus: nomad.AllocDesiredStatusRun,
	}
	if obstacle, _ := unplaced(job, nil, []*nomad.AllocationListStub{stopped, replacement}); obstacle != "" {
		t.Errorf("with a replacement, got %q", obstacle)
	}
}
