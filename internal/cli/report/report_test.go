package report

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/queue"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

var began = time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)

// training is a job of one member in its second generation.
func training() *remote.Facts {
	member := &run.Member{
		Profile: run.Profile{ID: "m", Role: "trainer", Devices: []string{"GPU-a", "GPU-b"}, Features: run.SupportedFeatures()},
		Report:  run.Report{Run: "r", Started: 2, Running: true},
	}
	record := &run.Run{
		ID: "r", Job: run.JobRef{CreateIndex: 7}, Phase: run.Running, Restarts: 1, MaxRestarts: 3,
		Roles: []run.Role{{Name: "trainer", NP: run.NP{Min: 1, Max: 4}, Step: 1}},
		Slots: []run.Slot{{Role: "trainer", Count: 1}},
		Generation: run.Generation{Number: 2, Seats: []run.Seat{
			{Member: "m", Alloc: "a1", Node: "gpu-1", Role: "trainer", Address: "10.0.0.1", Workers: 2, DeviceType: "gpu"},
		}},
		LastFailure: &run.Failure{Generation: 1, Rank: 1, Node: "gpu-1", Alloc: "a1", ExitCode: 1, Summary: "boom", Detail: "boom", Peers: 1},
		Began:       began, Trained: time.Minute,
		History: []run.Period{
			{Generation: 2, Members: 1, Workers: 2, Began: began.Add(2 * time.Minute), Cause: run.CauseFailure, Reason: "boom", Downtime: time.Second},
		},
	}
	return &remote.Facts{
		ID:   store.JobID{Namespace: "default", Job: "train"},
		Keys: &run.Snapshot{Run: record, Index: 1, Members: []run.Entry{{Member: member, Held: true}}},
		Job:  &nomad.Job{CreateIndex: new(uint64(7)), Version: new(uint64(0)), Stop: new(false), Status: new("running")},
	}
}

// Scripts depend on this shape: add to the file, and change nothing in it without a new Format.
func TestJSONKeepsItsShape(t *testing.T) {
	stored, err := os.ReadFile("testdata/format-1.json")
	encoded, encodeErr := json.Marshal(Of(training(), began.Add(10*time.Minute)))
	var want, got any
	if err := errors.Join(err, encodeErr, json.Unmarshal(stored, &want), json.Unmarshal(encoded, &got)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestState(t *testing.T) {
	allGone := func(f *remote.Facts) { f.Keys.Members[0].Held = false }
	for name, c := range map[string]struct {
		change func(*remote.Facts)
		state  State
		reason string
	}{
		"Nomad is away":        {func(f *remote.Facts) { f.Job, f.NomadErr = nil, errors.New("away") }, Training, ""},
		"all gone, for good":   {func(f *remote.Facts) { allGone(f); *f.Job.Status = "dead" }, Stopped, "will place no more"},
		"all gone, and purged": {func(f *remote.Facts) { allGone(f); f.Job = nil }, Stopped, "no longer has the job"},
		"all gone, for now":    {func(f *remote.Facts) { allGone(f); f.Blocked = "blocked" }, Waiting, "; blocked"},
		"being stopped":        {func(f *remote.Facts) { *f.Job.Stop = true }, Waiting, "are leaving"},
		"yielded": {func(f *remote.Facts) {
			allGone(f)
			*f.Job.Status, f.Yield.State = "dead", queue.Yielded
		}, Yielded, "yielded to job"},
		"failed, then run again": {func(f *remote.Facts) {
			allGone(f)
			f.Keys.Run.Phase, *f.Job.Version = run.Failed, 1
		}, Waiting, "0 of"},
		"failed, then stopped": {func(f *remote.Facts) {
			f.Keys.Run.Phase, f.Keys.Run.Result, *f.Job.Version, *f.Job.Stop = run.Failed, "boom", 1, true
		}, Failed, "boom"},
		"from a later release": {func(f *remote.Facts) { f.Keys.Run, f.Keys.Damaged, f.Keys.Newer = nil, "format 2", true }, Damaged, "newer elastic"},
	} {
		facts := training()
		c.change(facts)
		if job := Of(facts, began); job.State != c.state || !strings.Contains(job.Reason, c.reason) {
			t.Errorf("%s: got %s (%s), want %s (%s)", name, job.State, job.Reason, c.state, c.reason)
		}
	}
}

func TestFeaturesThatAMemberLacksAreOff(t *testing.T) {
	facts := training()
	old := &run.Member{Profile: run.Profile{ID: "old", Alloc: "a2"}}
	facts.Keys.Members = append(facts.Keys.Members, run.Entry{Member: old, Held: true})
	if off := Of(facts, began).FeaturesOff; off != nil {
		t.Errorf("a spare turns off %v", off)
	}

	generation := &facts.Keys.Run.Generation
	generation.Seats = append(generation.Seats, run.Seat{Member: "old", Workers: 1})
	facts.Keys.Members[0].Features = append(run.SupportedFeatures(), "of_a_later_release")
	want := []FeatureOff{
		{Feature: "of_a_later_release", Members: []string{"old"}, Allocs: []string{"a2"}},
		{Feature: "restart_backoff", Members: []string{"old"}, Allocs: []string{"a2"}},
	}
	if diff := cmp.Diff(want, Of(facts, began).FeaturesOff); diff != "" {
		t.Error(diff)
	}
}

func TestLackOfRoomIsSaidOnce(t *testing.T) {
	const now = "2 allocations find no room"
	for name, c := range map[string]struct {
		waiting string
		codes   []run.Code
		want    string
	}{
		"in other words":       {"1 of 2; one has no place", []run.Code{run.CodeTooFewMembers, run.CodeNoRoom}, "1 of 2; one has no place"},
		"not yet":              {"1 of 2", []run.Code{run.CodeTooFewMembers}, "1 of 2; " + now},
		"by the first release": {"1 of 2; " + now, nil, "1 of 2; " + now},
	} {
		facts := training()
		facts.Blocked, facts.Keys.Run.Waiting, facts.Keys.Run.WaitCodes = now, c.waiting, c.codes
		if job := Of(facts, began); job.Reason != c.want || len(job.ReasonCodes) != len(c.codes) {
			t.Errorf("%s: got %q with %q, want %q", name, job.Reason, job.ReasonCodes, c.want)
		}
	}
}
