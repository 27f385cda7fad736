package golden_test

import (
	"encoding/json"
	"io/fs"
	"path"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/cluster/queue"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/testkit/golden"
	"nomad-driver-elastic/internal/testkit/realconsul"
)

func TestMain(m *testing.M) { realconsul.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// put stores values in an empty Consul. The keys are spelt out, since their names are a format too.
func put(t *testing.T, values map[string][]byte) {
	t.Helper()
	_, err := realconsul.Client(t).KV().DeleteTree("elastic/", nil)
	must(t, err)
	for key, value := range values {
		_, err := realconsul.Client(t).KV().Put(&consul.KVPair{Key: "elastic/" + key, Value: value}, nil)
		must(t, err)
	}
}

func readJob(t *testing.T) *run.Snapshot {
	t.Helper()
	job := store.Open(realconsul.Client(t), store.DefaultPrefix, store.JobID{Namespace: "default", Job: "train"})
	keys, _, err := job.ReadAll(t.Context(), 0)
	must(t, err)
	if keys.Run == nil || len(keys.Unreadable) > 0 {
		t.Fatalf("the keys read as %+v", keys)
	}
	return keys
}

func TestRunningJob(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		var member struct{ ID string }
		must(t, json.Unmarshal(r.Read("consul/member.json"), &member))
		put(t, map[string][]byte{
			"default/train/run":                  r.Read("consul/run.json"),
			"default/train/np":                   r.Read("consul/np.txt"),
			"default/train/members/" + member.ID: r.Read("consul/member.json"),
		})
		keys := readJob(t)
		golden.Whole(t, r.Read("consul/run.json"), keys.Run, "format")
		if len(keys.Members) != 1 {
			t.Fatalf("the members are %+v", keys.Members)
		}
		golden.Whole(t, r.Read("consul/member.json"), keys.Members[0].Member, "format")
		np, err := run.ParseNP(keys.NP[keys.Run.Roles[0].Key].Value)
		if err != nil || np != (run.NP{Min: 1, Max: 2}) {
			t.Errorf("np reads as %v (%v)", np, err)
		}
	})
}

func TestFailedRun(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		put(t, map[string][]byte{"default/train/run": r.Read("consul/run-failed.json")})
		golden.Whole(t, r.Read("consul/run-failed.json"), readJob(t).Run, "format")
	})
}

func TestRunWithSeatsInPages(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		values := map[string][]byte{"default/train/run": r.Read("consul/paged/run.json")}
		files, err := fs.Glob(r, "consul/paged/seats/*")
		must(t, err)
		for _, file := range files {
			values["default/train/seats/"+path.Base(file)] = r.Read(file)
		}
		put(t, values)
		record := readJob(t).Run
		golden.Whole(t, r.Read("consul/paged/run.json"), record, "format", "seat_pages")

		var head struct {
			Pages []string `json:"seat_pages"`
		}
		must(t, json.Unmarshal(r.Read("consul/paged/run.json"), &head))
		var seats []json.RawMessage
		for _, name := range head.Pages {
			var page struct{ Seats []json.RawMessage }
			must(t, json.Unmarshal(r.Read("consul/paged/seats/"+name), &page))
			seats = append(seats, page.Seats...)
		}
		if len(seats) == 0 || len(record.Generation.Seats) != len(seats) {
			t.Fatalf("%d of %d seats were read", len(record.Generation.Seats), len(seats))
		}
		for i, seat := range seats {
			golden.Whole(t, seat, record.Generation.Seats[i])
		}
	})
}

func TestYieldRecord(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		var id store.JobID
		must(t, json.Unmarshal(r.Read("consul/yield.json"), &id))
		put(t, map[string][]byte{".yield/default/" + id.Job: r.Read("consul/yield.json")})
		records, err := queue.Records(t.Context(), realconsul.Client(t), store.DefaultPrefix)
		must(t, err)
		golden.Whole(t, r.Read("consul/yield.json"), records[id])
	})
}
