package driver

import (
	"context"
	"time"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/base/printable"
	"nomad-driver-elastic/internal/nomadplugin"
)

// sendTimeout bounds the wait for Nomad to take an event, which matters only while it is not listening.
const sendTimeout = 5 * time.Second

// eventQueue hands task events to Nomad's stream, one at a time.
type eventQueue chan nomadplugin.TaskEvent

// send returns when the stream has the event, so that it goes out ahead of the task's exit.
func (q eventQueue) send(task *nomadplugin.Task, event api.Event) {
	select {
	case q <- nomadplugin.TaskEvent{Task: task, At: event.At, Message: printable.Line(event.Message)}:
	case <-time.After(sendTimeout):
	}
}

func (q eventQueue) say(task *nomadplugin.Task, message string) {
	q.send(task, api.Event{At: time.Now(), Message: message})
}

func (d *driver) TaskEvents(ctx context.Context, send func(nomadplugin.TaskEvent) error) error {
	for {
		select {
		case event := <-d.events:
			if err := send(event); err != nil {
				return err
			}
		case <-ctx.Done():
			return nil
		}
	}
}
