package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/core/run"
)

// wantOperable tries the commands that reach a member through its driver.
func (m *mixedRun) wantOperable(seat run.Seat, firstRank int) {
	m.t.Helper()
	var alloc *nomad.Allocation
	// This also waits until the client has restored the task, and the server can reach the client.
	eventually(m.t, "the usage of "+seat.Alloc, func() (err error) {
		if alloc, _, err = m.c.Nomad.Allocations().Info(seat.Alloc, m.query()); err != nil {
			return err
		}
		stats, err := m.c.Nomad.Allocations().Stats(alloc, m.query())
		if err == nil && (stats.Tasks["train"] == nil || len(stats.Tasks["train"].Pids) < seat.Workers) {
			err = fmt.Errorf("it is %+v", stats.Tasks["train"])
		}
		return err
	})

	var output liveText
	argv := []string{"sh", "-c", `echo "$NOMAD_ALLOC_ID"; cat; exit 7`}
	code, err := m.c.Nomad.Allocations().Exec(m.t.Context(), alloc, "train", false, argv,
		strings.NewReader("typed\n"), &output, &output, nil, m.query())
	if err != nil || code != 7 || output.String() != seat.Alloc+"\ntyped\n" {
		m.t.Fatalf("exec printed %q and exited %d (%v)", &output, code, err)
	}

	m.c.cli("nomad", "alloc", "signal", "-s", "SIGUSR1", seat.Alloc)
	for rank := firstRank; rank < firstRank+seat.Workers; rank++ {
		line := fmt.Sprintf("[rank %d] rank %[1]d got USR1", rank)
		eventually(m.t, "the signal's line in nomad alloc logs", func() error {
			return containsAll(m.c.cli("nomad", "alloc", "logs", seat.Alloc), line)
		})
	}
}

// mix is what a run is made of, and how much of its budget it has used.
type mix struct {
	old, new    int
	coordinator age
	restarts    int
}

// featureOff is spelt out here so that the test pins the JSON.
type featureOff struct {
	Feature string   `json:"feature"`
	Members []string `json:"members"`
}

// want checks the run's record, the members' records, and what both releases' commands say.
func (m *mixedRun) want(want mix) {
	m.t.Helper()
	record := m.currentRecord()
	got := mix{len(m.seatsOf(oldMember)), len(m.seatsOf(newMember)), m.ages[record.Coordinator.Member], record.Restarts}
	if got != want || record.ID != m.runID || record.Generation.Number != m.generation.Number {
		m.t.Fatalf("got %+v in run %s, want %+v in run %s and generation %d: %s",
			got, record.ID, want, m.runID, m.generation.Number, describeRun(record))
	}
	for _, command := range m.commands() {
		m.wantStatus(command, want.restarts)
	}
	m.wantFeatures()
}

// commands are the paths of the release's elastic and of the clone's.
func (m *mixedRun) commands() []string { return []string{m.release.elastic(), m.c.elastic().Path} }

// ask runs one of the commands on the job.
func (m *mixedRun) ask(command string, args ...string) string {
	m.t.Helper()
	invocation := m.c.elastic(append(args, m.ID)...)
	invocation.Path = command
	return invocation.prints()
}

func (m *mixedRun) wantStatus(command string, restarts int) {
	m.t.Helper()
	g := m.generation
	want := []string{fmt.Sprint(report.Training, " generation ", g.Number, " size ", g.WorldSize(), " restarts ", restarts)}
	for rank, seat := range g.Seats {
		want = append(want, fmt.Sprint(seat.Alloc, " ", report.MemberTraining, " ", []int{g.FirstRank(rank), g.FirstRank(rank) + 1}))
	}
	eventually(m.t, command+" to show the generation", func() error {
		var status report.Job
		must(m.t, json.Unmarshal([]byte(m.ask(command, "status", "--json")), &status))
		got := []string{fmt.Sprint(status.State, " generation ", status.Generation, " size ", status.WorldSize, " restarts ", status.Restarts)}
		for _, member := range status.Members {
			got = append(got, fmt.Sprint(member.Alloc, " ", member.State, " ", member.Ranks))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			return errors.New(diff)
		}
		return nil
	})
	must(m.t, containsAll(m.ask(command, "status"), fmt.Sprintf("%d: %d members", g.Number, len(g.Seats))))
}

// wantFeatures wants the features that the release lacks to be off for as long as any of its members has a seat.
func (m *mixedRun) wantFeatures() {
	m.t.Helper()
	var lacking []string
	for _, seat := range m.generation.Seats {
		var member struct{ Features []string }
		must(m.t, json.Unmarshal(m.readKey("members/"+seat.Member).Value, &member))
		for _, feature := range m.release.lacks {
			if slices.Contains(member.Features, feature) != (m.ages[seat.Member] == newMember) {
				m.t.Errorf("the %s member %s has the features %q", m.ages[seat.Member], seat.Member, member.Features)
			}
		}
		if m.ages[seat.Member] == oldMember {
			lacking = append(lacking, seat.Member)
		}
	}
	slices.Sort(lacking)

	var status struct {
		FeaturesOff []featureOff `json:"features_off"`
	}
	must(m.t, json.Unmarshal([]byte(m.c.elastic("status", "--json", m.ID).prints()), &status))
	text := m.c.elastic("status", m.ID).prints()
	got, want := map[string][]string{}, map[string][]string{}
	for _, off := range status.FeaturesOff {
		got[off.Feature] = slices.Sorted(slices.Values(off.Members))
	}
	for _, feature := range m.release.lacks {
		if len(lacking) > 0 {
			want[feature] = lacking
		}
		if strings.Contains(text, feature) != (len(lacking) > 0) {
			m.t.Errorf("with %d members that lack %s, the status is:\n%s", len(lacking), feature, text)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" || (len(want) == 0 && status.FeaturesOff != nil) {
		m.t.Errorf("features_off is %+v (-want +got):\n%s", status.FeaturesOff, diff)
	}
}

func (m *mixedRun) readKey(name string) *consul.KVPair {
	m.t.Helper()
	pair, _, err := m.c.Consul.KV().Get(m.key(name), nil)
	if err != nil || pair == nil {
		m.t.Fatalf("cannot read the key %s (%v)", name, err)
	}
	return pair
}

// addUnknownFields adds to the run record at several depths, as a later release might.
// The function that it returns checks that the additions are still there.
func (m *mixedRun) addUnknownFields() (wantKept func()) {
	m.t.Helper()
	type object = map[string]any
	const field = "from_a_later_release"
	value := object{"list": []any{"a", json.Number("9007199254740993")}}
	generation := json.Number(fmt.Sprint(m.generation.Number))
	read := func() (pair *consul.KVPair, places map[string]object) {
		pair = m.readKey("run")
		var record object
		decoder := json.NewDecoder(bytes.NewReader(pair.Value))
		decoder.UseNumber()
		must(m.t, decoder.Decode(&record))
		places = map[string]object{"run": record, "role": record["roles"].([]any)[0].(object), "history entry": nil}
		for _, entry := range record["history"].([]any) {
			if entry := entry.(object); entry["generation"] == generation {
				places["history entry"] = entry
			}
		}
		return pair, places
	}
	eventually(m.t, "the write of the unknown fields", func() (err error) {
		pair, places := read()
		for _, place := range places {
			place[field] = value
		}
		if pair.Value, err = json.Marshal(places["run"]); err != nil {
			return err
		}
		written, _, err := m.c.Consul.KV().CAS(pair, nil)
		if err == nil && !written {
			err = errors.New("the coordinator wrote first")
		}
		return err
	})
	return func() {
		m.t.Helper()
		_, places := read()
		for name, place := range places {
			if diff := cmp.Diff(any(value), place[field]); diff != "" {
				m.t.Errorf("the coordinator lost a field of the %s:\n%s", name, diff)
			}
		}
	}
}

// wantSucceeded checks the end of the run, as both releases' commands give it.
func (m *mixedRun) wantSucceeded(restarts int) {
	m.t.Helper()
	for _, command := range m.commands() {
		var status report.Job
		must(m.t, json.Unmarshal([]byte(m.ask(command, "status", "--json")), &status))
		if status.State != report.Succeeded || status.Generation != m.generation.Number || status.Restarts != restarts {
			m.t.Errorf("%s gives %+v", command, status)
		}
		logs := m.ask(command, "logs")
		for rank := range m.generation.WorldSize() {
			must(m.t, containsAll(logs, fmt.Sprintf("rank %d is done", rank)))
		}
		// Old agents wrote this line, in generation 1.
		must(m.t, containsAll(logs, "got USR1"))
	}
}
