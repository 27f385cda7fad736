package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/base/format"
	"nomad-driver-elastic/internal/cluster/store"
)

const (
	recordFormat = 1
	// recordsDir cannot be taken for a namespace, as the store escapes a leading dot.
	recordsDir = "/.yield"
)

// State says how far a job has got in yielding.
type State string

// The states.
const (
	// Yielded means that the job is at 0, or on its way there.
	Yielded State = "yielded"
	// Returned means that it has its counts again. The record stays, to count the attempts.
	Returned State = "returned"
	// Refused means that Nomad would not scale it.
	Refused State = "refused"
)

// Registration names one registration of a job. One that is purged and run again is another.
type Registration struct {
	store.JobID
	CreateIndex uint64 `json:"create_index"`
}

// Rival is the job that another made room for.
type Rival struct {
	Registration
	Unknown format.Unknown `json:"-"`
}

// Group is a task group and the count to give back to it.
type Group struct {
	Name    string         `json:"name"`
	Count   int            `json:"count"`
	Unknown format.Unknown `json:"-"`
}

// Record is what Consul holds of a job that has yielded.
type Record struct {
	Format int `json:"format"`
	Registration
	State  State   `json:"state"`
	To     Rival   `json:"to"`
	Groups []Group `json:"groups"`
	// Attempt counts the times that it has yielded.
	Attempt int `json:"attempt"`
	// Until is when it is tried again at the latest.
	Until time.Time `json:"until"`
	// Problem is Nomad's refusal to scale it, down or back up.
	Problem string         `json:"problem,omitempty"`
	Unknown format.Unknown `json:"-"`

	index uint64
}

// Describe says in a sentence where the job stands.
func (r Record) Describe() string {
	until := r.Until.UTC().Format(time.TimeOnly) + " UTC"
	switch {
	case r.State == Refused:
		return fmt.Sprintf("cannot yield to job %q: %s", r.To.Job, r.Problem)
	case r.State == Returned:
		return fmt.Sprintf("back after yielding to job %q", r.To.Job)
	case r.Problem != "":
		return fmt.Sprintf("yielded to job %q and cannot be scaled back: %s", r.To.Job, r.Problem)
	}
	return fmt.Sprintf("yielded to job %q, as neither could reach its minimum; it returns when that job ends, and tries again by %s", r.To.Job, until)
}

// Records returns the record of each job that has yielded. It returns those that it can read
// beside an error for the others, and nil if Consul could not be read.
func Records(ctx context.Context, client *consul.Client, prefix string) (map[store.JobID]Record, error) {
	pairs, _, err := client.KV().List(prefix+recordsDir+"/", (&consul.QueryOptions{}).WithContext(ctx))
	if err != nil {
		return nil, err
	}
	records := map[store.JobID]Record{}
	var errs []error
	for _, pair := range pairs {
		record, err := decodePair(prefix, pair)
		if err != nil {
			errs = append(errs, fmt.Errorf("%q in Consul is ignored: %w", pair.Key, err))
			continue
		}
		records[record.JobID] = record
	}
	return records, errors.Join(errs...)
}

// RecordOf returns one job's record, or the zero Record if it has none. A damaged record counts as
// none, since no driver acts on it. One of a newer format gives format.ErrNewer.
func RecordOf(ctx context.Context, client *consul.Client, prefix string, id store.JobID) (Record, error) {
	key := recordKey(prefix, id)
	// Unlike a Get, a listing does not fail for a token that may read only the job's own folder.
	pairs, _, err := client.KV().List(key, (&consul.QueryOptions{}).WithContext(ctx))
	at := slices.IndexFunc(pairs, func(pair *consul.KVPair) bool { return pair.Key == key })
	if at < 0 {
		return Record{}, err
	}
	record, err := decodePair(prefix, pairs[at])
	if errors.Is(err, format.ErrNewer) {
		return Record{}, fmt.Errorf("%q in Consul cannot be read: %w", key, err)
	}
	return record, nil
}

func decodePair(prefix string, pair *consul.KVPair) (Record, error) {
	record, err := decodeRecord(pair.Value)
	if err != nil {
		return Record{}, err
	}
	if recordKey(prefix, record.JobID) != pair.Key {
		return Record{}, errors.New("it names another job")
	}
	record.index = pair.ModifyIndex
	return record, nil
}

func decodeRecord(data []byte) (Record, error) {
	var record Record
	if err := format.Decode(data, &record, recordFormat); err != nil {
		return Record{}, err
	}
	if record.State != Yielded && record.State != Returned && record.State != Refused {
		return Record{}, fmt.Errorf("it has the unknown state %.20q", record.State)
	}
	for _, group := range record.Groups {
		if group.Count < 1 {
			return Record{}, fmt.Errorf("it gives group %.40q a count of %d", group.Name, group.Count)
		}
	}
	return record, nil
}

func recordKey(prefix string, id store.JobID) string {
	return strings.TrimSuffix(id.Dir(prefix+recordsDir), "/")
}

var errRaced = errors.New("another driver changed the job's yield record first")

// save writes the record if nobody has since it was read. A record that cannot be read, such as one
// of a newer format, is never replaced, as its index is never known.
func (a *Arbiter) save(ctx context.Context, r *Record) error {
	r.Format = recordFormat
	value, err := format.Encode(r)
	if err != nil {
		return err
	}
	op := &consul.KVTxnOp{Verb: consul.KVCAS, Key: recordKey(a.Prefix, r.JobID), Value: value, Index: r.index}
	saved, reply, _, err := a.consul.Txn().Txn(consul.TxnOps{{KV: op}}, (&consul.QueryOptions{}).WithContext(ctx))
	if err != nil {
		return err
	}
	if !saved {
		return fmt.Errorf("%w, or Consul refused the write: %s", errRaced, reply.Errors[0].What)
	}
	r.index = reply.Results[0].KV.ModifyIndex
	return nil
}

func (a *Arbiter) remove(ctx context.Context, r Record) error {
	pair := &consul.KVPair{Key: recordKey(a.Prefix, r.JobID), ModifyIndex: r.index}
	_, _, err := a.consul.KV().DeleteCAS(pair, (&consul.WriteOptions{}).WithContext(ctx))
	return err
}
