package member

import (
	"context"
	"sync"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

// reader watches the run record or, for the coordinator, all the job's keys.
type reader struct {
	store   *store.Job
	session func() string
	changed wake.Signal

	mu        sync.Mutex
	full      bool
	interrupt context.CancelFunc
	snapshot  *run.Snapshot
	// readWith is the session that the member had when it asked for the snapshot. Writes use it,
	// because indexes repeat after Consul has lost its data, and sessions do not.
	readWith string
	err      error
}

func (r *reader) latest() (snapshot *run.Snapshot, readWith string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.snapshot, r.readWith, r.err
}

func (r *reader) setFull(full bool) {
	r.mu.Lock()
	switched := r.full != full
	r.full = full
	r.mu.Unlock()
	if switched {
		r.refresh()
	}
}

// refresh gives up the wait in progress for a read that answers at once.
func (r *reader) refresh() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.interrupt != nil {
		r.interrupt()
	}
}

func (r *reader) run(ctx context.Context) {
	for ctx.Err() == nil {
		watch, interrupt := context.WithCancel(ctx)
		read := r.store.ReadRun
		r.mu.Lock()
		r.interrupt = interrupt
		if r.full {
			read = r.store.ReadAll
		}
		r.mu.Unlock()
		r.watch(watch, read)
		interrupt()
	}
}

func (r *reader) watch(ctx context.Context, read func(context.Context, uint64) (*run.Snapshot, uint64, error)) {
	// Taking each index as it comes, even a lower one, copes with a restored Consul.
	for after := uint64(0); ; {
		session := r.session()
		snapshot, index, err := read(ctx, after)
		if ctx.Err() != nil {
			return
		}
		after = index
		r.mu.Lock()
		if r.err = err; err == nil {
			r.snapshot, r.readWith = snapshot, session
		}
		r.mu.Unlock()
		r.changed.Raise()
		if err != nil {
			wake.Sleep(ctx, store.RetryAfter)
			return
		}
	}
}
