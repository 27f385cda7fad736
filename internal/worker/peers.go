package worker

import (
	"context"
	"fmt"
	"net"
	"time"
)

// maxHeadStart is how long the other ranks wait for rank 0's store. If rank 0 is not listening by
// then, it is still that far ahead of them, and a script that opens no store loses no more than this.
const maxHeadStart = 250 * time.Millisecond

// awaitStore lets rank 0 go first. A rank that dials too early sleeps before it tries again,
// for half a second in PyTorch and for three in Paddle.
func (c *crew) awaitStore(address string) {
	ctx, cancel := context.WithTimeout(c.stop.given, maxHeadStart)
	defer cancel()
	// Every member asks, so a large job asks less often.
	_ = c.awaitListener(ctx, time.Millisecond+time.Duration(len(c.generation.Seats))*50*time.Microsecond, address)
}

// awaitPeers returns when every address that the worker needs is listening.
func (w *worker) awaitPeers() error {
	timeout := w.crew.pool.config.Task.Config.StartTimeout
	ctx, cancel := context.WithTimeout(w.crew.stop.given, timeout)
	defer cancel()
	for _, address := range w.launch.WaitFor {
		choices := []string{address}
		if instead, ok := w.launch.WaitInstead[address]; ok {
			choices = append(choices, instead)
		}
		if err := w.crew.awaitListener(ctx, 50*time.Millisecond, choices...); err != nil {
			return fmt.Errorf("nothing listened on %s within start_timeout (%s): %w", address, timeout, err)
		}
	}
	return nil
}

// awaitListener returns when one of the addresses accepts a connection, or else with the context.
func (c *crew) awaitListener(ctx context.Context, interval time.Duration, addresses ...string) (err error) {
	// The fallback dial would run on another goroutine, outside the task's network.
	dialer := net.Dialer{Timeout: 2 * time.Second, FallbackDelay: -1}
	for {
		for _, address := range addresses {
			err = c.pool.config.Sandbox.InNetwork(func() error {
				conn, err := dialer.DialContext(ctx, "tcp", address)
				if err == nil {
					_ = conn.Close()
				}
				return err
			})
			if err == nil {
				return nil
			}
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return err
		}
	}
}
