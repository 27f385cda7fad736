package store

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/core/run"
)

func putMembers(t *testing.T, j *Job, first, end int) {
	var ops consul.TxnOps
	for i := first; i < end; i++ {
		member := run.Member{Profile: profileOf(i)}
		value, err := encodeMember(member)
		check(t, err)
		ops = append(ops, &consul.TxnOp{KV: &consul.KVTxnOp{Verb: consul.KVSet, Key: j.dir + membersDir + member.ID, Value: value}})
	}
	for batch := range slices.Chunk(ops, maxOps) {
		_, _, _, err := j.client.Txn().Txn(batch, nil)
		check(t, err)
	}
}

func pageKeys(t *testing.T, j *Job) []string {
	keys, _, err := j.client.KV().Keys(j.dir+seatsDir, "", nil)
	check(t, err)
	return keys
}

// TestLargeRuns writes the largest runs to a Consul that has its default limits, and reads them back.
func TestLargeRuns(t *testing.T) {
	for _, size := range []int{4096, run.MaxMembers} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			coordinator := newJob(t)
			follower, session := reopen(coordinator), join(t, coordinator, profileOf(0)).Session()
			putMembers(t, coordinator, 1, size)
			if snapshot := readAll(t, coordinator); len(snapshot.Members) != size || len(snapshot.Unreadable) > 0 {
				t.Fatalf("read %d members, and not %q", len(snapshot.Members), snapshot.Unreadable)
			}
			index := uint64(0)
			commit := func(record *run.Run) {
				t.Helper()
				if ok, err := coordinator.Commit(t.Context(), session, run.Write{Run: record, Index: index}); !ok {
					t.Fatalf("the write was refused: %v", err)
				}
				for _, reader := range []*Job{follower, coordinator} {
					snapshot, _, err := reader.ReadRun(t.Context(), 0)
					check(t, err)
					if index = snapshot.Index; !reflect.DeepEqual(snapshot.Run, record) {
						t.Fatalf("another run came back: %s", snapshot.Damaged)
					}
				}
			}
			commit(runOf(1, 0, size))
			before := pageKeys(t, coordinator)

			replaced := runOf(2, 0, size)
			replaced.Generation.Seats[size/2] = seatOf(size)
			commit(replaced)
			changed := slices.DeleteFunc(pageKeys(t, coordinator), func(key string) bool { return slices.Contains(before, key) })
			if len(changed) < 1 || len(changed) > fewPages {
				t.Errorf("replacing one member changed %d of %d pages", len(changed), len(before))
			}

			// The record is at its largest when every member is doubted and lost at once.
			worst := *replaced
			worst.Phase, worst.Incident = run.Forming, &run.Incident{Cause: run.CauseLost}
			worst.LastFailure = &run.Failure{Detail: strings.Repeat("<", run.MaxDetail)}
			for _, seat := range worst.Generation.Seats {
				worst.Doubted, worst.Incident.Lost = append(worst.Doubted, seat.Member), append(worst.Incident.Lost, seat.Member)
			}
			commit(&worst)

			commit(runOf(3, 0, 2))
			if left := pageKeys(t, coordinator); len(left) > 0 {
				t.Errorf("%d pages outlived their generation", len(left))
			}
		})
	}
}

func TestTheWidestMembersFit(t *testing.T) {
	job, record := newJob(t), runOf(1, 0, 4*maxPageSeats)
	for i := range record.Generation.Seats {
		seat := &record.Generation.Seats[i]
		seat.Workers, seat.Ports = run.MaxWorkersPerMember, slices.Repeat([]int{41000}, run.MaxWorkersPerMember)
	}
	if ok, err := job.Commit(t.Context(), join(t, job, profileOf(0)).Session(), run.Write{Run: record}); !ok {
		t.Fatalf("the write was refused: %v", err)
	}
	if snapshot := readAll(t, reopen(job)); !reflect.DeepEqual(snapshot.Run, record) {
		t.Fatalf("another run came back: %s", snapshot.Damaged)
	}
}

func TestTheLargestValueFitsAndALargerOneIsRefused(t *testing.T) {
	job, record := newJob(t), runOf(1, 0, 2)
	session := join(t, job, profileOf(0)).Session()
	record.Result = "x"
	value, _, err := encodeRun(record)
	check(t, err)
	record.Result = strings.Repeat("x", maxValue-len(value)+2)
	if _, err := job.Commit(t.Context(), session, run.Write{Run: record}); err == nil || !strings.Contains(err.Error(), "over the limit") {
		t.Errorf("one byte too many gives %v", err)
	}
	record.Result = record.Result[1:]
	if ok, err := job.Commit(t.Context(), session, run.Write{Run: record}); !ok {
		t.Errorf("a record at the limit was refused: %v", err)
	}
}

func TestDamageIsReported(t *testing.T) {
	job := newJob(t)
	if ok, err := job.Commit(t.Context(), join(t, job, profileOf(0)).Session(), run.Write{Run: runOf(1, 0, 200)}); !ok {
		t.Fatalf("the write was refused: %v", err)
	}
	for key, value := range map[string]string{pageKeys(t, job)[0]: "{}", job.dir + membersDir + "stray": "not JSON"} {
		_, err := job.client.KV().Put(&consul.KVPair{Key: key, Value: []byte(value)}, nil)
		check(t, err)
	}
	head, _, err := reopen(job).ReadRun(t.Context(), 0)
	check(t, err)
	if head.Run != nil || head.Newer || !strings.Contains(head.Damaged, "missing or altered") {
		t.Errorf("an altered page reads as %+v", head)
	}
	if all := readAll(t, reopen(job)); len(all.Members) != 1 || len(all.Unreadable) != 1 || !strings.Contains(all.Unreadable[0], "members/stray") {
		t.Errorf("%d members were read, and not %q", len(all.Members), all.Unreadable)
	}
}
