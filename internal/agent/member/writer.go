package member

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

// writer carries out the latest wanted write and evictions, so that a slow Consul never holds up
// the member's loop.
type writer struct {
	store   *store.Job
	reader  *reader
	pending wake.Signal
	errors  errorLog

	mu      sync.Mutex
	session string
	write   *run.Write
	evict   []run.Entry
	lastErr error
}

func newWriter(job *store.Job, reader *reader, log *slog.Logger) *writer {
	return &writer{store: job, reader: reader, pending: wake.New(), errors: errorLog{log: log, request: "write"}}
}

func (w *writer) want(session string, write *run.Write, evict []run.Entry) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.session, w.write, w.evict = session, write, evict
	if write != nil || len(evict) > 0 {
		w.pending.Raise()
	}
}

// err is the error of a write that failed just now.
func (w *writer) err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lastErr
}

func (w *writer) setErr(err error) {
	w.mu.Lock()
	w.lastErr = err
	w.mu.Unlock()
	w.reader.changed.Raise()
}

// attempt is a write that was made. Until the watch shows its outcome, Step asks for it again.
type attempt struct {
	index uint64
	at    time.Time
}

func (w *writer) run(ctx context.Context) {
	var last attempt
	evicted := map[string]uint64{}
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.pending:
		case <-retry:
		}
		retry = nil
		w.mu.Lock()
		session, write, evict := w.session, w.write, w.evict
		w.mu.Unlock()

		var err error
		if write != nil && session != "" {
			if write.Index != last.index || time.Since(last.at) >= store.RetryAfter {
				if write.Index == last.index && !last.at.IsZero() {
					w.reader.refresh()
				}
				_, err = w.store.Commit(ctx, session, *write)
				w.errors.note(err)
				last = attempt{write.Index, time.Now()}
			}
			retry = time.After(store.RetryAfter)
		}
		if len(evict) == 0 {
			clear(evicted)
		}
		for _, entry := range evict {
			if err == nil && evicted[entry.ID] != entry.Index {
				err = w.store.Evict(ctx, entry)
				w.errors.note(err)
				if err == nil {
					evicted[entry.ID] = entry.Index
				}
			}
		}
		if err != nil {
			w.setErr(err)
			wake.Sleep(ctx, store.RetryAfter)
			w.setErr(nil)
		}
	}
}
