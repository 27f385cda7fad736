package driver

import (
	"time"

	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/base/printable"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// sendTime bounds the wait for Nomad to take an event, which matters only while it is not listening.
const sendTime = 5 * time.Second

// eventQueue hands task events to Nomad's stream, one at a time.
type eventQueue chan *pb.TaskEvent

// send returns when the stream has the event, so that it goes out ahead of the task's exit.
func (q eventQueue) send(config *pb.TaskConfig, event api.Event) {
	select {
	case q <- &pb.TaskEvent{
		TaskId: config.GetId(), AllocId: config.GetAllocId(), TaskName: config.GetName(),
		Timestamp: timestamppb.New(event.At), Message: printable.Line(event.Message),
	}:
	case <-time.After(sendTime):
	}
}

func (q eventQueue) say(config *pb.TaskConfig, message string) {
	q.send(config, api.Event{At: time.Now(), Message: message})
}

func (d *driver) TaskEvents(_ *emptypb.Empty, stream pb.Driver_TaskEventsServer) error {
	for {
		select {
		case event := <-d.events:
			if err := stream.Send(event); err != nil {
				return err
			}
		case <-stream.Context().Done():
			return nil
		}
	}
}
