package agent

import (
	"log/slog"
	"sync"
	"time"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/base/wake"
)

// maxPendingEvents is ample, since Nomad shows only a task's last ten.
const maxPendingEvents = 32

// outbox keeps events until a driver takes them.
type outbox struct {
	added   wake.Signal
	mu      sync.Mutex
	pending []api.Event
}

// add also logs the event, since Nomad forgets all but the last ten.
func (o *outbox) add(message string) {
	slog.Info("Event", "text", message)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pending = append(o.pending[max(len(o.pending)+1-maxPendingEvents, 0):], api.Event{At: time.Now(), Message: message})
	o.added.Raise()
}

// drain hands over the events in order, and keeps those from the first that send refuses.
func (o *outbox) drain(send func(api.Event) error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for ; len(o.pending) > 0; o.pending = o.pending[1:] {
		if err := send(o.pending[0]); err != nil {
			return err
		}
	}
	return nil
}
