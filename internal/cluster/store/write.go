package store

import (
	"context"
	"errors"
	"maps"
	"slices"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/core/run"
)

// maxOps is Consul's limit on the operations of one transaction.
const maxOps = 64

// Commit carries out a write with the member's session. It reports false if a key had changed or
// the session is gone; reading again then shows what to do.
func (j *Job) Commit(ctx context.Context, session string, w run.Write) (bool, error) {
	record, pages, err := encodeRun(w.Run)
	if err != nil {
		return false, err
	}
	var oldPages []string
	j.mu.Lock()
	if j.run.index == w.Index {
		oldPages = j.run.pages
	}
	j.mu.Unlock()

	ops := []*consul.KVTxnOp{}
	for _, name := range slices.Sorted(maps.Keys(pages)) {
		if !slices.Contains(oldPages, name) {
			ops = append(ops, &consul.KVTxnOp{Verb: consul.KVSet, Key: j.dir + seatsDir + name, Value: pages[name]})
		}
	}
	var final []*consul.KVTxnOp
	if w.Seize {
		// Deleting the key frees it from any other session.
		final = append(final, &consul.KVTxnOp{Verb: consul.KVDelete, Key: j.dir + runKey})
	}
	final = append(final, &consul.KVTxnOp{Verb: consul.KVLock, Key: j.dir + runKey, Value: record, Session: session})
	for _, key := range slices.Sorted(maps.Keys(w.NP)) {
		final = append(final, &consul.KVTxnOp{Verb: consul.KVCAS, Key: j.dir + key, Value: []byte(w.NP[key].Value), Index: w.NP[key].Index})
	}
	var stale []*consul.KVTxnOp
	for _, name := range oldPages {
		if pages[name] == nil {
			stale = append(stale, &consul.KVTxnOp{Verb: consul.KVDelete, Key: j.dir + seatsDir + name})
		}
	}

	// New pages go first and old ones last, so that the record never names a missing page.
	for !fits(slices.Concat(ops, final)) && len(ops) > 0 {
		n := 1
		for n < len(ops) && fits(ops[:n+1]) {
			n++
		}
		if ok, err := j.transact(ctx, j.unchanged(w.Index), ops[:n]...); !ok {
			return false, err
		}
		ops = ops[n:]
	}
	ok, err := j.transact(ctx, j.unchanged(w.Index), slices.Concat(ops, final)...)
	for batch := range slices.Chunk(stale, maxOps-1) {
		if ok {
			// A page left behind does no harm, and goes with the job's keys.
			_, _ = j.transact(ctx, &consul.KVTxnOp{Verb: consul.KVCheckSession, Key: j.dir + runKey, Session: session}, batch...)
		}
	}
	return ok, err
}

// fits reports whether ops and one check make a transaction within Consul's limits.
func fits(ops []*consul.KVTxnOp) bool {
	size := 0
	for _, op := range ops {
		size += len(op.Value)
	}
	return len(ops) < maxOps && size <= maxValue
}

// Evict deletes a member's key unless the member has written to it since.
func (j *Job) Evict(ctx context.Context, entry run.Entry) error {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	_, _, err := j.client.KV().DeleteCAS(&consul.KVPair{Key: j.dir + membersDir + entry.ID, ModifyIndex: entry.Index}, write(ctx))
	return j.explain(err)
}

func (j *Job) unchanged(runIndex uint64) *consul.KVTxnOp {
	if runIndex == 0 {
		return &consul.KVTxnOp{Verb: consul.KVCheckNotExists, Key: j.dir + runKey}
	}
	return &consul.KVTxnOp{Verb: consul.KVCheckIndex, Key: j.dir + runKey, Index: runIndex}
}

// transact applies ops if the check holds.
func (j *Job) transact(ctx context.Context, check *consul.KVTxnOp, ops ...*consul.KVTxnOp) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	txn := consul.TxnOps{{KV: check}}
	for _, op := range ops {
		txn = append(txn, &consul.TxnOp{KV: op})
	}
	ok, reply, _, err := j.client.Txn().Txn(txn, query(ctx))
	if err != nil {
		return false, j.explain(err)
	}
	for _, failure := range reply.Errors {
		err := errors.New(failure.What)
		if client.Refused(err) {
			return false, j.explain(err)
		}
	}
	return ok, nil
}
