package loop

import (
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// reader watches the run record or, for the coordinator, all the job's keys.
type reader struct {
	io     IO
	pauses Backoff
	errors errorLog

	// request is the latest one, and askedWith the session that the member had when it was made.
	request   Read
	askedWith string
	// retryAt is zero while a read is in progress.
	retryAt time.Time

	snapshot *run.Snapshot
	// readWith is askedWith for the snapshot. Writes use that session, because indexes repeat after
	// Consul has lost its data, and sessions do not.
	readWith string
	err      error
}

func (r *reader) setFull(full bool) {
	r.request.Full = full
	r.restart()
}

// restart gives up the read or the pause in progress, for a read that answers at once.
func (r *reader) restart() { r.read(0) }

func (r *reader) read(after uint64) {
	r.request.ID++
	r.request.After, r.retryAt = after, time.Time{}
	r.askedWith, _ = r.io.Presence()
	r.io.Read(r.request)
}

// done takes an answer, and reports whether Step should see it.
func (r *reader) done(request Read, snapshot *run.Snapshot, index uint64, err error) bool {
	if request != r.request {
		return false
	}
	r.errors.note(err)
	if err != nil {
		repeated := r.err != nil && r.err.Error() == err.Error()
		r.err, r.retryAt = err, r.io.Now().Add(r.pauses.Next())
		return !repeated
	}
	r.snapshot, r.readWith, r.err = snapshot, r.askedWith, nil
	r.pauses.Reset()
	// Taking each index as it comes, even a lower one, copes with a restored Consul.
	r.read(index)
	return true
}
