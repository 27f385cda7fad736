package worker

import "time"

// events hands task events to a receiver that may block.
type events struct {
	queue         chan string
	closing, done chan struct{}
}

func newEvents(notify func(string)) *events {
	e := &events{queue: make(chan string, 32), closing: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(e.done)
		for {
			select {
			case event := <-e.queue:
				notify(event)
			case <-e.closing:
				for len(e.queue) > 0 {
					notify(<-e.queue)
				}
				return
			}
		}
	}()
	return e
}

func (e *events) post(event string) {
	select {
	case e.queue <- event:
	default: // more are waiting than Nomad would keep
	}
}

func (e *events) close(timeout time.Duration) {
	close(e.closing)
	select {
	case <-e.done:
	case <-time.After(timeout):
	}
}
