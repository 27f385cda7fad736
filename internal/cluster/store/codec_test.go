package store

import (
	"encoding"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

// golden returns a record as a release wrote it. Running jobs hold such records through an
// upgrade, so the files never change; a new format gets a new folder.
func golden(t testing.TB, name string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", "format1", name))
	check(t, err)
	return data
}

func openRun(data []byte, pages map[string][]byte) *run.Snapshot {
	snapshot := &run.Snapshot{}
	(&Job{}).addRun(snapshot, &consul.KVPair{Value: data, ModifyIndex: 1}, pages)
	return snapshot
}

// requireKept fails if a field of the old record is missing from the new one, or has another value.
func requireKept(t *testing.T, old, rewritten []byte) {
	t.Helper()
	var want, got any
	check(t, errors.Join(json.Unmarshal(old, &want), json.Unmarshal(rewritten, &got)))
	added := cmp.FilterPath(func(path cmp.Path) bool {
		_, isField := path.Last().(cmp.MapIndex)
		inOld, _ := path.Last().Values()
		return isField && !inOld.IsValid()
	}, cmp.Ignore())
	if diff := cmp.Diff(want, got, added); diff != "" {
		t.Errorf("reading and writing lost something (-stored +rewritten):\n%s", diff)
	}
}

func TestFormat1StillOpens(t *testing.T) {
	member, err := decodeMember("9e3779b1-k3xq7a", golden(t, "member.json"))
	check(t, err)
	if member.Policy.NP != (run.NP{Min: 2, Max: 8}) || member.Policy.Lease != 3*time.Second || member.Failure.Signal != "SIGKILL" {
		t.Errorf("the member reads as %+v", member)
	}
	rewritten, err := encodeMember(*member)
	check(t, err)
	requireKept(t, golden(t, "member.json"), rewritten)

	stored := openRun(golden(t, "run.json"), nil)
	if stored.Run == nil || stored.Run.Generation.WorldSize() != 16 || stored.Run.Incident.Cause != run.CauseLost {
		t.Fatalf("the run reads as %+v", stored)
	}
	rewritten, _, err = encodeRun(stored.Run)
	check(t, err)
	requireKept(t, golden(t, "run.json"), rewritten)

	paged := openRun(golden(t, "paged-run.json"), map[string][]byte{"bbe35366fca08691": golden(t, "page.json")})
	if paged.Run == nil || !reflect.DeepEqual(paged.Run.Generation.Seats, stored.Run.Generation.Seats) {
		t.Errorf("the paged run reads as %+v", paged)
	}
}

// addToEveryObject gives each object in a record a field of a later release. Maps are left alone.
func addToEveryObject(node any) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			addToEveryObject(item)
		}
	case map[string]any:
		for name, value := range node {
			if name != "causes" && name != "lead_ports" {
				addToEveryObject(value)
			}
		}
		node["later"] = []any{"é", len(node)}
	}
}

func TestRewriteKeepsALaterReleasesFields(t *testing.T) {
	var record any
	check(t, json.Unmarshal(golden(t, "run.json"), &record))
	addToEveryObject(record)
	later, err := json.Marshal(record)
	check(t, err)
	stored := openRun(later, nil)
	if stored.Run == nil {
		t.Fatal(stored.Damaged)
	}
	rewritten, _, err := encodeRun(stored.Run)
	check(t, err)
	requireKept(t, later, rewritten)
}

func TestEveryPartOfTheRunCanKeepUnknownFields(t *testing.T) {
	var visit func(reflect.Type)
	visit = func(part reflect.Type) {
		switch {
		case part.Kind() == reflect.Pointer, part.Kind() == reflect.Slice:
			visit(part.Elem())
		case part.Kind() == reflect.Struct && !part.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
			if _, has := part.FieldByName("Unknown"); !has {
				t.Errorf("%s has no Unknown field, so a rewrite would drop what a later release adds to it", part)
			}
			// An embedded struct's fields are those of this object.
			for _, field := range reflect.VisibleFields(part) {
				if !field.Anonymous {
					visit(field.Type)
				}
			}
		}
	}
	visit(reflect.TypeFor[run.Run]())
}

func TestRecordsThatCannotBeUsed(t *testing.T) {
	for record, newer := range map[string]bool{
		``: false, `null`: false, `[]`: false, `{"id": "r", "phase": "forming"}`: false, `{"format": 1, "id": "r", "phase": "running"}`: false,
		`{"format": 1, "id": "r", "phase": "dozing"}`: false, `{"format": 2}`: true, `{"id": 7, "format": 2}`: true,
		`{"roles": [{"np": "2-8"}], "format": 2}`: true,
	} {
		if got := openRun([]byte(record), nil); got.Run != nil || got.Damaged == "" || got.Newer != newer {
			t.Errorf("%s reads as %+v", record, got)
		}
	}
}

// FuzzRecords requires that whatever the codec accepts can be acted on, and written again.
func FuzzRecords(f *testing.F) {
	for _, name := range []string{"run.json", "paged-run.json"} {
		f.Add(golden(f, name), golden(f, "member.json"), golden(f, "page.json"))
	}
	f.Fuzz(func(t *testing.T, value, member, page []byte) {
		snapshot := openRun(value, map[string][]byte{pageName(page): page})
		if (snapshot.Run == nil) == (snapshot.Damaged == "") {
			t.Fatalf("a record must be either read or reported: %+v", snapshot)
		}
		self, peer := profileOf(1), profileOf(0)
		snapshot.Full, snapshot.Held = true, true
		snapshot.Members = []run.Entry{{Member: &run.Member{Profile: self}, Index: 2, Held: true}}
		(&Job{}).addMember(snapshot, peer.ID, &consul.KVPair{Value: member, ModifyIndex: 3, Session: "s"})

		slots := []run.Slot{{Group: self.Group, Task: self.Task, Role: self.Role, Count: 2}}
		now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
		state := rendezvous.NewState(self, slots, now)
		for range 6 {
			var do rendezvous.Actions
			now = now.Add(time.Second)
			state, do = rendezvous.Step(state, rendezvous.Observed{Store: snapshot}, now)
			snapshot.Members[0].Report = do.Publish
			if do.Write == nil {
				continue
			}
			record, pages, err := encodeRun(do.Write.Run)
			if err != nil {
				return
			}
			next := openRun(record, pages)
			if next.Run == nil {
				t.Fatalf("a member wrote a record that cannot be read: %s", next.Damaged)
			}
			next.Full, next.Held, next.Members = true, true, snapshot.Members
			snapshot = next
		}
	})
}
