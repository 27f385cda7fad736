package janitor

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/base/format"
)

const (
	logbookFormat = 1
	// logbookKey cannot be taken for a namespace, as the store escapes a leading dot.
	logbookKey = "/.janitor"
	// maxIdleEntries keeps the logbook within Consul's limit. Further jobs wait for a later sweep.
	maxIdleEntries = 500
)

// logbook is the one key through which the drivers take turns, and remember across restarts.
type logbook struct {
	Format int       `json:"format"`
	Swept  time.Time `json:"swept"`
	// Idle holds the jobs that have no members and no time of ending.
	Idle    map[string]idleEntry `json:"idle,omitempty"`
	Unknown format.Unknown       `json:"-"`

	index uint64
}

// idleEntry says since when a job's keys have been unchanged, and at which index.
type idleEntry struct {
	Index uint64    `json:"index"`
	Since time.Time `json:"since"`

	// stored is the JSON that it was read from. An entry never changes, so writing that back keeps
	// the fields of later releases, which format.Unknown cannot do inside a map.
	stored string
}

// idleEntryFields is a idleEntry without its JSON methods.
type idleEntryFields idleEntry

func (s *idleEntry) UnmarshalJSON(data []byte) error {
	s.stored = string(data)
	return json.Unmarshal(data, (*idleEntryFields)(s))
}

func (s idleEntry) MarshalJSON() ([]byte, error) {
	if s.stored != "" {
		return []byte(s.stored), nil
	}
	return json.Marshal(idleEntryFields(s))
}

// decodeLogbook starts afresh from a damaged logbook, which only delays a deletion. It reports
// false for a newer format.
func decodeLogbook(data []byte) (book logbook, usable bool) {
	if err := format.Decode(data, &book, logbookFormat); err != nil {
		return logbook{}, !errors.Is(err, format.ErrNewer)
	}
	return book, true
}

// takeTurn reports whether this driver is to sweep now.
func (j Janitor) takeTurn(ctx context.Context, now time.Time) (book logbook, ourTurn bool, err error) {
	pair, _, err := j.Consul.KV().Get(j.Prefix+logbookKey, (&consul.QueryOptions{}).WithContext(ctx))
	if err != nil {
		return book, false, err
	}
	if pair != nil {
		var usable bool
		if book, usable = decodeLogbook(pair.Value); !usable {
			// Drivers of a later release do the sweeping.
			return book, false, nil
		}
		book.index = pair.ModifyIndex
	}
	if now.Sub(book.Swept).Abs() < j.Keep/sweepsPerKeep {
		return book, false, nil
	}
	book.Format, book.Swept = logbookFormat, now
	ourTurn, err = j.save(ctx, &book)
	return book, ourTurn, err
}

// save reports false if another driver has written the logbook since it was read.
func (j Janitor) save(ctx context.Context, book *logbook) (bool, error) {
	value, err := format.Encode(book)
	if err != nil {
		return false, err
	}
	op := &consul.KVTxnOp{Verb: consul.KVCAS, Key: j.Prefix + logbookKey, Value: value, Index: book.index}
	saved, reply, _, err := j.Consul.Txn().Txn(consul.TxnOps{{KV: op}}, (&consul.QueryOptions{}).WithContext(ctx))
	if err != nil || !saved {
		return false, err
	}
	book.index = reply.Results[0].KV.ModifyIndex
	return true, nil
}
