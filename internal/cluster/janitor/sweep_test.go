package janitor

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/testkit/realconsul"
)

func TestMain(m *testing.M) { realconsul.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const npKey = "/default/train/np"

var start = time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)

// rig is a janitor over real Consul, which has the keys of one idle job, and a Nomad that gives one reply.
type rig struct {
	Janitor
	t *testing.T
}

func newRig(t *testing.T, status int, body string) rig {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for _, header := range []string{"X-Nomad-Index", "X-Nomad-LastContact"} {
			w.Header().Set(header, "1")
		}
		http.Error(w, body, status)
	}))
	t.Cleanup(server.Close)
	toNomad, err := client.Settings{Address: server.URL}.Nomad()
	must(t, err)
	r := rig{Janitor{Consul: realconsul.Client(t), Nomad: toNomad, Prefix: rand.Text(), Keep: DefaultKeep}, t}
	r.put(npKey, "2")
	return r
}

func (r rig) put(key, value string) {
	_, err := r.Consul.KV().Put(&consul.KVPair{Key: r.Prefix + key, Value: []byte(value)}, nil)
	must(r.t, err)
}

// get returns "" for a missing key.
func (r rig) get(key string) string {
	pair, _, err := r.Consul.KV().Get(r.Prefix+key, nil)
	must(r.t, err)
	if pair == nil {
		return ""
	}
	return string(pair.Value)
}

func (r rig) sweep(hours int) error {
	_, err := r.Sweep(r.t.Context(), start.Add(time.Duration(hours)*time.Hour))
	return err
}

// releasedLogbook is a logbook as the first release wrote it, with the job idle since start.
func (r rig) releasedLogbook(swept string) string {
	_, meta, err := r.Consul.KV().List(r.Prefix+"/default/train/", nil)
	must(r.t, err)
	return fmt.Sprintf(`{"format":1,"swept":%q,"idle":{"/default/train/":{"index":%d,"since":"2030-01-02T03:00:00Z"}}}`,
		swept, meta.LastIndex)
}

func TestKeysGoOnlyWhenNomadIsDone(t *testing.T) {
	for _, c := range []struct {
		status          int
		body            string
		deleted, failed bool
	}{
		{404, "job not found", true, false},
		{200, `{"Stop": true, "Status": "dead"}`, true, false},
		{200, `{"Stop": true, "Status": "pending"}`, false, false},
		{200, `{"Stop": false, "Status": "dead"}`, false, false},
		{200, "<html>Please log in</html>", false, true},
		{404, "404 page not found", false, true},
		{403, "Permission denied", false, true},
		{429, "Too many requests", false, true},
		{500, "No cluster leader", false, true},
	} {
		t.Run(c.body, func(t *testing.T) {
			r := newRig(t, c.status, c.body)
			must(t, r.sweep(0))
			err := r.sweep(25)
			if deleted := r.get(npKey) == ""; deleted != c.deleted || (err != nil) != c.failed {
				t.Errorf("deleted is %v, with the error %v", deleted, err)
			}
			// A failure must not start the job's day over.
			if !c.deleted && !strings.Contains(r.get(logbookKey), `"since":"2030-01-02T03:00:00Z"`) {
				t.Errorf("the logbook is %s", r.get(logbookKey))
			}
		})
	}
}

func TestAReleasedLogbookOpensWholeAndIsWrittenAlike(t *testing.T) {
	r := newRig(t, 404, "job not found")
	released := r.releasedLogbook("2030-01-02T03:00:00Z")
	must(t, r.sweep(0))
	if got := r.get(logbookKey); got != released {
		t.Errorf("got  %s\nwant %s", got, released)
	}
	released = r.releasedLogbook("2030-01-03T03:00:00Z")
	r.put(logbookKey, released)
	must(t, r.sweep(25))
	if r.get(npKey) == "" {
		t.Fatal("it swept an hour after another driver")
	}
	must(t, r.sweep(28))
	if r.get(npKey) != "" {
		t.Error("it forgot since when the job has been idle")
	}
}

func TestASweepKeepsUnknownFields(t *testing.T) {
	r := newRig(t, 404, "job not found")
	later := strings.NewReplacer(`"idle"`, `"by":"gpu-1","idle"`, `"since"`, `"bytes":18446744073709551615,"since"`)
	r.put(logbookKey, later.Replace(r.releasedLogbook("2030-01-02T03:00:00Z")))
	must(t, r.sweep(4))
	for _, field := range []string{`"swept":"2030-01-02T07:00:00Z"`, `"by":"gpu-1"`, `"bytes":18446744073709551615`} {
		if got := r.get(logbookKey); !strings.Contains(got, field) {
			t.Errorf("no %s in %s", field, got)
		}
	}
}

func TestNewerFormatsAreLeftAlone(t *testing.T) {
	for _, key := range []string{logbookKey, "/default/train/run"} {
		const newer = `{"format":2,"idle":[]}`
		r := newRig(t, 404, "job not found")
		r.put(key, newer)
		must(t, r.sweep(0))
		must(t, r.sweep(1000))
		if r.get(key) != newer || r.get(npKey) == "" {
			t.Errorf("%s became %q, and np %q", key, r.get(key), r.get(npKey))
		}
	}
}

func TestADamagedLogbookOnlyDelaysADeletion(t *testing.T) {
	r := newRig(t, 404, "job not found")
	r.put(logbookKey, `{"format":1,"idle":`)
	must(t, r.sweep(100))
	if r.get(npKey) == "" {
		t.Fatal("the keys went at once")
	}
	must(t, r.sweep(125))
	if r.get(npKey) != "" {
		t.Error("the keys are still there a day later")
	}
}
