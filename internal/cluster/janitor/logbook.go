package janitor

import (
	"context"
	"encoding/json"
	"time"

	consul "github.com/hashicorp/consul/api"
)

const (
	logbookFormat = 1
	// logbookKey cannot be taken for a namespace, as the store escapes a leading dot.
	logbookKey = "/.janitor"
	// maxSightings keeps the logbook within Consul's limit. Further jobs wait their turn.
	maxSightings = 500
)

// logbook is the one key through which the drivers take turns, and remember across restarts.
type logbook struct {
	Format int       `json:"format"`
	Swept  time.Time `json:"swept"`
	// Idle holds the jobs that have no members and no time of ending.
	Idle map[string]sighting `json:"idle,omitempty"`

	index uint64
}

// sighting says that a job's keys have been at one index since a time.
type sighting struct {
	Index uint64    `json:"index"`
	Since time.Time `json:"since"`
}

// decodeLogbook starts afresh from a damaged logbook, which only delays a deletion.
func decodeLogbook(data []byte) logbook {
	var book logbook
	if err := json.Unmarshal(data, &book); (err != nil && book.Format <= logbookFormat) || book.Format < 1 {
		return logbook{}
	}
	return book
}

// claim reports whether this driver is to sweep now.
func (j Janitor) claim(ctx context.Context, now time.Time) (book logbook, mine bool, err error) {
	pair, _, err := j.Consul.KV().Get(j.Prefix+logbookKey, (&consul.QueryOptions{}).WithContext(ctx))
	if err != nil {
		return book, false, err
	}
	if pair != nil {
		book = decodeLogbook(pair.Value)
		book.index = pair.ModifyIndex
	}
	// Drivers of a later release see to it themselves.
	if book.Format > logbookFormat || now.Sub(book.Swept).Abs() < j.Keep/sweepsPerKeep {
		return book, false, nil
	}
	book.Format, book.Swept = logbookFormat, now
	mine, err = j.save(ctx, &book)
	return book, mine, err
}

// save reports false if another driver has written the logbook since it was read.
func (j Janitor) save(ctx context.Context, book *logbook) (bool, error) {
	value, err := json.Marshal(book)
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
