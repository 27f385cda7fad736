package queue

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/store"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func stuckJob(name string, createIndex uint64) contender {
	return contender{
		Registration: Registration{store.JobID{Namespace: "default", Job: name}, createIndex},
		priority:     50, pool: "default", datacenters: []string{"*"}, stuck: true, stage: nomadjob.Active,
	}
}

func TestWhoYields(t *testing.T) {
	refused := func(until time.Duration) *Record { return &Record{State: Refused, Until: now.Add(until)} }
	for name, test := range map[string]struct {
		change func(old, young *contender)
		want   string
	}{
		"the younger":               {func(_, _ *contender) {}, "young"},
		"the lower priority":        {func(_, young *contender) { young.priority++ }, "old"},
		"nobody beside a runner":    {func(old, _ *contender) { old.stuck = false }, ""},
		"nobody that runs":          {func(_, young *contender) { young.stuck = false }, ""},
		"nobody for a stopped job":  {func(old, _ *contender) { old.stage = nomadjob.Stopped }, ""},
		"nobody across pools":       {func(old, _ *contender) { old.pool = "gpu" }, ""},
		"for a job in all pools":    {func(old, _ *contender) { old.pool = "all" }, "young"},
		"nobody across datacenters": {func(old, young *contender) { old.datacenters, young.datacenters = []string{"eu-*"}, []string{"us-1"} }, ""},
		"nobody without devices":    {func(old, _ *contender) { old.needsDevices = true }, ""},
		"with devices":              {func(old, young *contender) { old.needsDevices, young.hasDevices = true, true }, "young"},
		"the one that can":          {func(_, young *contender) { young.record = refused(time.Second) }, "old"},
		"nobody if neither can":     {func(old, young *contender) { old.record, young.record = refused(time.Second), refused(time.Second) }, ""},
		"after an old refusal":      {func(_, young *contender) { young.record = refused(-time.Second) }, "young"},
		"not twice at once":         {func(_, young *contender) { young.record = &Record{State: Yielded} }, ""},
		"again while its rival runs": {func(old, young *contender) {
			old.stuck, young.record = false, &Record{State: Returned, To: Rival{Registration: old.Registration}}
		}, "young"},
		"again for one that queued with it": {func(old, young *contender) {
			old.stuck, old.record, young.record = false, &Record{State: Returned}, &Record{State: Returned}
		}, "young"},
		"not again once its rival has ended": {func(old, young *contender) {
			old.stuck, old.stage, young.record = false, nomadjob.Finished, &Record{State: Returned, To: Rival{Registration: old.Registration}}
		}, ""},
	} {
		jobs := []contender{stuckJob("old", 1), stuckJob("young", 2)}
		test.change(&jobs[0], &jobs[1])
		got := ""
		for _, job := range jobs {
			if _, yields := yieldTo(job, jobs, now); yields {
				got += job.Job
			}
		}
		if got != test.want {
			t.Errorf("%s: %q yields, want %q", name, got, test.want)
		}
	}
}

func TestNextStep(t *testing.T) {
	job := func(ps, workers int) *contender {
		c := &contender{counts: []Group{{Name: "ps", Count: ps}, {Name: "workers", Count: workers}}, stage: nomadjob.Active}
		if ps+workers == 0 {
			c.stage = nomadjob.Finished
		}
		return c
	}
	running := &contender{stage: nomadjob.Active}
	for name, test := range map[string]struct {
		state      State
		job, rival *contender
		settled    bool
		elapsed    time.Duration
		want       step
		// zeroed is how many groups a restore scales.
		zeroed int
	}{
		"the rival runs":               {Yielded, job(0, 0), running, true, 0, wait, 0},
		"the rival has ended":          {Yielded, job(0, 0), &contender{stage: nomadjob.Finished}, false, 0, restore, 2},
		"the rival was purged":         {Yielded, job(0, 0), nil, false, 0, restore, 2},
		"its time is up":               {Yielded, job(0, 0), running, false, time.Minute, restore, 2},
		"the author is half-way":       {Yielded, job(0, 4), nil, false, time.Hour, wait, 0},
		"the author died half-way":     {Yielded, job(0, 4), running, true, 0, restore, 1},
		"the author died at the start": {Yielded, job(1, 4), running, true, 0, restore, 0},
		"a user scaled one group":      {Yielded, job(0, 9), running, true, 0, restore, 1},
		"a user removed the groups":    {Yielded, &contender{}, running, true, 0, restore, 0},
		"a user stopped it":            {Yielded, &contender{stage: nomadjob.Stopped}, nil, true, time.Hour, forget, 0},
		"a user purged it":             {Yielded, nil, running, false, 0, forget, 0},
		"it is back":                   {Returned, job(1, 4), nil, true, time.Hour, wait, 0},
		"a user scaled it to 0 later":  {Returned, job(0, 0), nil, true, time.Hour, forget, 0},
	} {
		record := Record{State: test.state, Groups: []Group{{Name: "ps", Count: 1}, {Name: "workers", Count: 4}}, Until: now.Add(time.Minute)}
		got := nextStep(record, test.job, test.rival, test.settled, now.Add(test.elapsed))
		if got != test.want || got == restore && len(zeroed(record, *test.job)) != test.zeroed {
			t.Errorf("%s: got step %d, want %d", name, got, test.want)
		}
	}
}

func TestSettings(t *testing.T) {
	settings, err := Block{}.Settings()
	if err != nil || !settings.Enabled {
		t.Fatalf("%+v, %v", settings, err)
	}
	for attempt, want := range map[int]time.Duration{1: 2 * time.Minute, 3: 8 * time.Minute, 5: maxTimeAtZero, 1000: maxTimeAtZero} {
		if got := settings.timeAtZero(attempt); got != want {
			t.Errorf("attempt %d stays away for %s, want %s", attempt, got, want)
		}
	}
	if _, err := (Block{RetryAfter: "5h"}).Settings(); err == nil || !strings.Contains(err.Error(), `gang.retry_after = "5h"`) {
		t.Errorf("got %v", err)
	}
}

func TestDamagedRecords(t *testing.T) {
	for text, want := range map[string]string{
		`{`:                             "unexpected end",
		`{}`:                            "no format version",
		`{"format": 2, "groups": 1}`:    "its format is 2",
		`{"format": 1, "state": "odd"}`: `unknown state "odd"`,
		`{"format": 1, "state": "yielded", "groups": [{"name": "g", "count": -1}]}`: "a count of -1",
	} {
		if _, err := decodeRecord([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}

func FuzzDecodeRecord(f *testing.F) {
	seed, _ := json.Marshal(Record{Format: recordFormat, State: Yielded, Groups: []Group{{Name: "workers", Count: 2}}, Attempt: 1})
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		record, err := decodeRecord(data)
		if err == nil && (record.Describe() == "" || (Settings{RetryAfter: maxTimeAtZero}).timeAtZero(record.Attempt+1) <= 0) {
			t.Fatalf("%+v", record)
		}
	})
}
