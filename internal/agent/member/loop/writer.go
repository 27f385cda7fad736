package loop

import (
	"time"

	"nomad-driver-elastic/internal/core/run"
)

// writer carries out the write and the evictions that Step last asked for, one request at a time.
// Step goes on asking until a read shows the outcome.
type writer struct {
	io     IO
	reader *reader
	pauses Backoff
	errors errorLog

	session string
	write   *run.Write
	evict   []run.Entry

	// busy is true while a request is in progress. evicting is its entry, if it is an eviction.
	busy     bool
	evicting *run.Entry
	// last is the latest commit.
	last attempt
	// evicted holds the index at which each member's key was evicted.
	evicted map[string]uint64

	// retryAt is when the last commit may be repeated, and when err ends.
	retryAt time.Time
	// err is the error of a request that has just failed.
	err error
}

// attempt identifies a commit. Of those with one index, at most one changes the run.
type attempt struct {
	session string
	index   uint64
}

func (w *writer) want(session string, write *run.Write, evict []run.Entry) {
	w.session, w.write, w.evict = session, write, evict
	if len(evict) == 0 {
		clear(w.evicted)
	}
}

// advance begins the next request if one is due. If not, it returns when one will be, or zero.
func (w *writer) advance(now time.Time) (wake time.Time) {
	switch {
	case w.busy:
		return time.Time{}
	case w.err != nil:
		return w.retryAt
	}
	if w.write != nil && w.session != "" {
		next := attempt{w.session, w.write.Index}
		if next != w.last || due(w.retryAt, now) {
			w.commit(next)
			return time.Time{}
		}
		wake = w.retryAt
	}
	for _, entry := range w.evict {
		if w.evicted[entry.ID] != entry.Index {
			w.busy, w.evicting = true, &entry
			w.io.Evict(entry)
			return time.Time{}
		}
	}
	return wake
}

func (w *writer) commit(next attempt) {
	if next == w.last {
		// The read in progress should have shown the outcome by now, so its connection may be dead.
		w.reader.restart()
	} else {
		w.pauses.Reset()
	}
	w.busy, w.evicting, w.last = true, nil, next
	w.io.Commit(w.session, *w.write)
}

func (w *writer) done(err error) {
	w.busy, w.err = false, err
	w.errors.note(err)
	if err == nil && w.evicting != nil {
		w.evicted[w.evicting.ID] = w.evicting.Index
		return
	}
	w.retryAt = w.io.Now().Add(w.pauses.Next())
}
