package worker

import (
	"context"
	"fmt"
	"net"
	"time"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/run"
)

// briefHoldShare is the part of start_timeout for which a worker is first held for its servers.
const briefHoldShare = 10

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

// awaitPeers returns when every server that the worker needs is listening. A server may itself be
// waiting for the worker, in a way that its script chose, so at first the worker is held only so long.
func (w *worker) awaitPeers() error {
	c, p := w.crew, w.crew.pool
	timeout, inFull := p.config.Task.Config.StartTimeout, p.serversAreSlow.Load()
	if !inFull {
		timeout /= briefHoldShare
	}
	ctx, cancel := context.WithTimeout(c.stop.given, timeout)
	defer cancel()
	for _, address := range w.launch.WaitFor {
		choices := []string{address}
		if w.launch.WaitInstead != "" {
			choices = append(choices, w.launch.WaitInstead)
		}
		// Listening servers are passed over without a word to Consul.
		if c.listens(ctx, choices...) == nil {
			continue
		}
		p.update(c, func(state *run.Workers) { state.Awaiting = address })
		err := c.awaitListener(ctx, 50*time.Millisecond, choices...)
		p.update(c, func(state *run.Workers) { state.Awaiting = "" })
		switch {
		case err == nil:
		case inFull || c.stop.given.Err() != nil:
			return fmt.Errorf("nothing listened on %s within start_timeout (%s): %w", address, timeout, err)
		default:
			w.aheadOf = address
			p.events.post(fmt.Sprintf("Rank %d starts although nothing listens on %s after %s, as the server may be waiting for it", w.launch.Rank, address, timeout))
			return nil
		}
	}
	return nil
}

// startedTooEarly says whether a failed worker was let go ahead of a server that is still not listening.
func (w *worker) startedTooEarly() bool {
	if w.aheadOf == "" || w.crew.listens(w.crew.stop.aborted, w.aheadOf) == nil {
		return false
	}
	w.crew.pool.serversAreSlow.Store(true)
	return true
}

// awaitListener returns when one of the addresses accepts a connection, or else with the context.
func (c *crew) awaitListener(ctx context.Context, interval time.Duration, addresses ...string) error {
	for {
		err := c.listens(ctx, addresses...)
		if err == nil || !wake.Sleep(ctx, interval) {
			return err
		}
	}
}

// listens tries each address once, and returns nil if one accepts a connection.
func (c *crew) listens(ctx context.Context, addresses ...string) error {
	// The fallback dial would run on another goroutine, outside the task's network.
	dialer := net.Dialer{Timeout: 2 * time.Second, FallbackDelay: -1}
	return c.pool.config.Sandbox.InNetwork(func() (err error) {
		for _, address := range addresses {
			var conn net.Conn
			if conn, err = dialer.DialContext(ctx, "tcp", address); err == nil {
				_ = conn.Close()
				break
			}
		}
		return err
	})
}
