package loop

import (
	"time"

	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

// IO is all that a Loop sees and does. No method may block or call the Loop.
type IO interface {
	Now() time.Time

	// Workers, Links and Presence give the present state. Loop.Changed must follow a change in it.
	Workers() run.Workers
	Links() map[string]rendezvous.Link
	// Presence returns the member's session, or "", and why its key or check cannot be kept up.
	Presence() (session string, err error)

	// Read begins a read in place of the one in progress. Loop.ReadDone takes the answer.
	Read(Read)
	// Commit and Evict begin a write, one at a time. Loop.WriteDone takes the answer.
	Commit(session string, write run.Write)
	Evict(run.Entry)
	// Publish sets what the member's own key and service show.
	Publish(run.Report, run.Status)

	StartWorkers(generation *run.Generation, nodeRank int)
	StopWorkers(run.Stop)
	// KeepState sets what is done with the training state, if the member keeps any.
	KeepState(run.Keep)
	// Monitor sets the peers whose links are watched.
	Monitor([]run.Contact)
	// SetCutOff tells the peers that the member cannot use Consul, or can again.
	SetCutOff(bool)
	// WatchJob starts or ends the calls of Loop.SetJob.
	WatchJob(bool)
	// Notify adds a task event.
	Notify(event string)
}

// Read is a request for the run record or, if Full is set, for all the job's keys.
type Read struct {
	// ID tells the requests of one Loop apart.
	ID   uint64
	Full bool
	// After is the index of the previous answer, to wait for a change. Zero asks for an answer at once.
	After uint64
}

// Backoff gives the pauses between the repeats of a request, as retry.Backoff does.
type Backoff interface {
	Next() time.Duration
	Reset()
}
