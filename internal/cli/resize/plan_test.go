package resize

import (
	"fmt"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/core/run"
)

func TestTotal(t *testing.T) {
	group := &nomad.TaskGroup{Name: new("workers"), Scaling: &nomad.ScalingPolicy{Min: new(int64(2)), Max: new(int64(7))}}
	for _, c := range []struct {
		min, max, count, step, others int
		want                          string
	}{
		{2, 4, 0, 1, 0, "4 <nil>"},
		{2, 20, 0, 1, 0, "7 <nil>"},
		{2, 20, 0, 2, 0, "6 <nil>"},
		{2, 20, 0, 1, 3, "10 <nil>"},
		{2, 4, 6, 1, 0, "6 <nil>"},
		{1, 1, 0, 1, 0, "min = 2"},
		{8, 9, 0, 1, 0, "max = 7"},
		{3, 6, 3, 2, 0, "needs at least 4"},
		{2, 2, 0, 1, 3, "other groups have 3"},
	} {
		request := Request{NP: run.NP{Min: c.min, Max: c.max}, Count: c.count}
		if got := fmt.Sprint(total(request, c.step, false, c.others, group)); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestARoleInSeveralGroupsNeedsOneNamed(t *testing.T) {
	slots := []run.Slot{{Group: "spot", Role: "trainer", Count: 4}, {Group: "owned", Role: "trainer", Count: 2}, {Group: "ps", Role: "ps", Count: 1}}
	if _, _, err := pickGroup(slots, "trainer", ""); err == nil || !strings.Contains(err.Error(), "spot, owned") {
		t.Errorf("without --group: %v", err)
	}
	if slot, others, err := pickGroup(slots, "trainer", "spot"); slot != slots[0] || others != 2 || err != nil {
		t.Errorf("got %+v, %d others, %v", slot, others, err)
	}
}
