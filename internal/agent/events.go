package agent

import (
	"sync"
	"time"

	"nomad-driver-elastic/internal/wake"
)

// maxPendingEvents is ample, since Nomad shows only a task's last ten.
const maxPendingEvents = 32

// Event is a line for a task's event list.
type Event struct {
	At      time.Time `json:"at"`
	Message string    `json:"message"`
}

// outbox keeps events until a driver takes them.
type outbox struct {
	added   wake.Signal
	mu      sync.Mutex
	pending []Event
}

func (o *outbox) add(message string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pending = append(o.pending[max(len(o.pending)+1-maxPendingEvents, 0):], Event{time.Now(), message})
	o.added.Raise()
}

// drain hands over the events in order, and keeps those from the first that send refuses.
func (o *outbox) drain(send func(Event) error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for ; len(o.pending) > 0; o.pending = o.pending[1:] {
		if err := send(o.pending[0]); err != nil {
			return err
		}
	}
	return nil
}
