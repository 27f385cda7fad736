package queue

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/base/format"
	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/testkit/realconsul"
)

func TestMain(m *testing.M) { realconsul.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// releasedRecord is a record as the first release wrote it.
const releasedRecord = `{"format":1,"namespace":"default","job":"young","create_index":2,"state":"yielded",` +
	`"to":{"namespace":"default","job":"old","create_index":1},"groups":[{"name":"workers","count":3}],` +
	`"attempt":2,"until":"2999-01-02T03:04:05Z","problem":"no token"}`

var (
	overdueRecord = strings.Replace(releasedRecord, "2999", "2001", 1)
	youngID       = store.JobID{Namespace: "default", Job: "young"}
)

type failure struct {
	status int
	body   string
}

var (
	jobGone    = failure{404, "job not found"}
	fromProxy  = failure{404, "404 page not found"}
	noLeader   = failure{500, "No cluster leader"}
	denied     = failure{403, "Permission denied"}
	overloaded = failure{429, "Your IP is issuing too many concurrent connections"}
)

// rig is an arbiter over real Consul, and a Nomad that fails as a test says. That Nomad runs the job
// "old", and has "young" at 0.
type rig struct {
	*Arbiter
	t *testing.T

	mu sync.Mutex
	// failures holds the replies for paths below /v1/job/.
	failures map[string]failure
	count    int
	token    string
}

func newRig(t *testing.T, record string) *rig {
	r := &rig{t: t}
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	r.Arbiter = &Arbiter{
		Settings: Settings{YieldAfter: time.Second, RetryAfter: time.Minute}, Prefix: rand.Text(),
		Consul: func() (*consul.Client, error) { return realconsul.Client(t), nil },
		Nomad:  client.Settings{Address: server.URL}.Nomad, Logger: hclog.NewNullLogger(),
	}
	_, err := realconsul.Client(t).KV().Put(&consul.KVPair{Key: recordKey(r.Prefix, youngID), Value: []byte(record)}, nil)
	must(t, err)
	return r
}

func (r *rig) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.token = request.Header.Get("X-Nomad-Token")
	path := strings.TrimPrefix(request.URL.Path, "/v1/job/")
	if f, fails := r.failures[path]; fails {
		http.Error(w, f.body, f.status)
		return
	}
	job := func(createIndex uint64, count int, status string) *nomad.Job {
		group := nomad.NewTaskGroup("workers", count).AddTask(nomad.NewTask("train", "elastic"))
		return &nomad.Job{ID: &path, CreateIndex: &createIndex, Status: &status, JobModifyIndex: new(uint64(9)),
			TaskGroups: []*nomad.TaskGroup{group}}
	}
	var reply any
	switch {
	case path == "old":
		reply = job(1, 3, "running")
	case path == "young" && r.count == 0:
		reply = job(2, 0, "dead")
	case path == "young":
		reply = job(2, r.count, "running")
	case path == "young/scale":
		var scaling nomad.ScalingRequest
		if err := json.NewDecoder(request.Body).Decode(&scaling); err != nil {
			r.t.Error(err)
		}
		r.count, reply = int(*scaling.Count), nomad.JobRegisterResponse{JobModifyIndex: 9}
	default:
		http.Error(w, "no tags here", http.StatusInternalServerError)
		return
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func (r *rig) fail(failures map[string]failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures = failures
}

// stored returns the record's text, or "" if it is gone.
func (r *rig) stored() string {
	pair, _, err := realconsul.Client(r.t).KV().Get(recordKey(r.Prefix, youngID), nil)
	must(r.t, err)
	if pair == nil {
		return ""
	}
	return string(pair.Value)
}

// want checks the record's state, "" being no record, and the job's count.
func (r *rig) want(state State, count int) Record {
	r.t.Helper()
	record, err := RecordOf(r.t.Context(), realconsul.Client(r.t), r.Prefix, youngID)
	must(r.t, err)
	r.mu.Lock()
	defer r.mu.Unlock()
	if record.State != state || r.count != count {
		r.t.Fatalf("the state is %q and the count %d, want %q and %d", record.State, r.count, state, count)
	}
	return record
}

func TestAJobReturnsAfterNomadFails(t *testing.T) {
	for _, path := range []string{"young", "young/scale"} {
		for _, f := range []failure{fromProxy, {404, ""}, noLeader, denied, overloaded} {
			t.Run(fmt.Sprint(path, f), func(t *testing.T) {
				r := newRig(t, overdueRecord)
				r.fail(map[string]failure{path: f})
				if r.round(t.Context()) == nil {
					t.Error("the round reported no error")
				}
				r.want(Yielded, 0)
				r.fail(nil)
				must(t, r.round(t.Context()))
				r.want(Returned, 3)
			})
		}
	}
}

func TestTheRecordOfAPurgedJobGoes(t *testing.T) {
	r := newRig(t, overdueRecord)
	r.fail(map[string]failure{"young": jobGone})
	must(t, r.round(t.Context()))
	r.want("", 0)
}

func TestARivalThatCannotBeRead(t *testing.T) {
	for name, c := range map[string]struct {
		record  string
		failure failure
		state   State
		count   int
	}{
		"purged":               {releasedRecord, jobGone, Returned, 3},
		"behind a proxy's 404": {releasedRecord, fromProxy, Yielded, 0},
		"denied":               {releasedRecord, denied, Yielded, 0},
		"denied for too long":  {overdueRecord, denied, Returned, 3},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.record)
			r.fail(map[string]failure{"old": c.failure})
			if err := r.round(t.Context()); (err != nil) != (c.state == Yielded) {
				t.Errorf("the round gave %v", err)
			}
			r.want(c.state, c.count)
		})
	}
}

// yieldYoung makes "young" yield from a count of 3, whatever the arbiter would decide.
func (r *rig) yieldYoung() error {
	ctx := r.t.Context()
	must(r.t, r.round(ctx))
	r.mu.Lock()
	r.count = 3
	r.mu.Unlock()
	records, _ := Records(ctx, r.consul, r.Prefix)
	young, err := r.lookUp(ctx, youngID)
	must(r.t, err)
	if record, found := records[youngID]; found {
		young.record = &record
	}
	return r.yield(ctx, *young, stuckJob("old", 1), records[youngID], func(string) {})
}

func TestAFailedScalingDown(t *testing.T) {
	for _, c := range []struct {
		failure failure
		state   State
		problem string
	}{
		{denied, Refused, "scale-job"},
		{failure{400, "less than the minimum"}, Refused, "less than the minimum"},
		// After these the job may be at 0, so the record must stay in force.
		{noLeader, Yielded, ""},
		{fromProxy, Yielded, ""},
		{failure{504, "timeout"}, Yielded, ""},
	} {
		t.Run(c.failure.body, func(t *testing.T) {
			r := newRig(t, releasedRecord)
			r.fail(map[string]failure{"young/scale": c.failure})
			if err := r.yieldYoung(); (err != nil) != (c.state == Yielded) {
				t.Errorf("yielding gave %v", err)
			}
			if record := r.want(c.state, 3); !strings.Contains(record.Problem, c.problem) {
				t.Errorf("the problem is %q, want %q", record.Problem, c.problem)
			}
		})
	}
}

func TestAReleasedRecordOpensWholeAndIsWrittenAlike(t *testing.T) {
	r := newRig(t, releasedRecord)
	must(t, r.round(t.Context()))
	record := r.want(Yielded, 0)
	if record.Unknown != "" || record.To.Unknown != "" || record.Groups[0].Unknown != "" {
		t.Errorf("some fields were not understood: %+v", record)
	}
	must(t, r.save(t.Context(), &record))
	if got := r.stored(); got != releasedRecord {
		t.Errorf("got  %s\nwant %s", got, releasedRecord)
	}
}

func TestARewriteKeepsUnknownFields(t *testing.T) {
	r := newRig(t, strings.NewReplacer(
		`"attempt"`, `"place":7,"attempt"`, `"count":3`, `"count":3,"least":2`, `"job":"old"`, `"job":"old","team":"a"`,
	).Replace(overdueRecord))
	must(t, r.round(t.Context()))
	r.want(Returned, 3)
	for _, field := range []string{`"place":7`, `"least":2`, `"team":"a"`} {
		if !strings.Contains(r.stored(), field) {
			t.Errorf("no %s in %s", field, r.stored())
		}
	}
	must(t, r.yieldYoung())
	if record := r.want(Yielded, 0); record.Attempt != 3 || !strings.Contains(r.stored(), `"place":7`) {
		t.Errorf("after another yield, the record is %s", r.stored())
	}
}

func TestANewerRecordIsLeftAlone(t *testing.T) {
	newer := strings.Replace(overdueRecord, `"format":1`, `"format":2`, 1)
	r := newRig(t, newer)
	for _, failures := range []map[string]failure{{"young": jobGone}, nil} {
		r.fail(failures)
		r.scanned = time.Time{}
		must(t, r.round(t.Context()))
	}
	if r.count != 0 {
		t.Errorf("the job was scaled to %d", r.count)
	}
	if err := r.yieldYoung(); err == nil || r.count != 3 {
		t.Errorf("yielding gave %v, and a count of %d", err, r.count)
	}
	if got := r.stored(); got != newer {
		t.Errorf("the record became %q", got)
	}
	if _, err := RecordOf(t.Context(), r.consul, r.Prefix, youngID); !errors.Is(err, format.ErrNewer) {
		t.Errorf("reading it gave %v", err)
	}
	// The key of "you" is a prefix of this one's.
	other, err := RecordOf(t.Context(), r.consul, r.Prefix, store.JobID{Namespace: "default", Job: "you"})
	if err != nil || other.State != "" {
		t.Errorf("another job has the record %+v, and the error %v", other, err)
	}
}

func TestEachRoundUsesTheCurrentToken(t *testing.T) {
	r := newRig(t, releasedRecord)
	must(t, r.round(t.Context()))
	r.Nomad = client.Settings{Address: r.nomad.Address(), Token: "renewed"}.Nomad
	must(t, r.round(t.Context()))
	if r.token != "renewed" {
		t.Errorf("it sent the token %q", r.token)
	}
}

func TestRoundsBackOffWhileTheyFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		var pauses []time.Duration
		last := time.Now()
		arbiter := Arbiter{
			Settings: Settings{YieldAfter: 30 * time.Second}, Logger: hclog.NewNullLogger(), Nomad: client.Settings{}.Nomad,
			Consul: func() (*consul.Client, error) {
				pauses, last = append(pauses, time.Since(last)), time.Now()
				if len(pauses) == 20 {
					cancel()
				}
				return nil, errors.New("no token file")
			},
		}
		arbiter.Run(ctx)
		late := pauses[3:]
		if slices.Min(late) < 10*time.Second || slices.Max(late) > 30*time.Second || slices.Min(late) == slices.Max(late) {
			t.Errorf("want different pauses of 10 to 30 s, got %v", late)
		}
	})
}
