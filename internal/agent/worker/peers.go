package worker

import (
	"context"
	"fmt"
	"net"
	"time"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/run"
)

// firstWaitDivisor divides start_timeout, to give how long a worker waits for its servers at first.
const firstWaitDivisor = 10

// maxStoreWait is how long the other ranks wait for rank 0's store. If rank 0 is not listening by
// then, it is still that far ahead of them, and a script that opens no store loses no more than this.
const maxStoreWait = 250 * time.Millisecond

// awaitStore lets rank 0 go first. A rank that dials too early sleeps before it tries again,
// for half a second in PyTorch and for three in Paddle.
func (g *workerGroup) awaitStore(address string) {
	ctx, cancel := context.WithTimeout(g.stop.given, maxStoreWait)
	defer cancel()
	// Every member asks, so a large job asks less often.
	_ = g.awaitListener(ctx, time.Millisecond+time.Duration(len(g.generation.Seats))*50*time.Microsecond, address)
}

// awaitPeers returns when every server that the worker needs is listening. A server may itself be
// waiting for the worker, so the wait is short until a worker has failed for starting too early.
func (w *worker) awaitPeers() error {
	g, p := w.group, w.group.pool
	timeout, fullWait := p.config.Task.Config.StartTimeout, p.serversAreSlow.Load()
	if !fullWait {
		timeout /= firstWaitDivisor
	}
	ctx, cancel := context.WithTimeout(g.stop.given, timeout)
	defer cancel()
	for _, address := range w.launch.WaitFor {
		choices := []string{address}
		if w.launch.WaitInstead != "" {
			choices = append(choices, w.launch.WaitInstead)
		}
		// A server that listens already is not reported as awaited, which saves a write to Consul.
		if g.listens(ctx, choices...) == nil {
			continue
		}
		p.update(g, func(state *run.Workers) { state.Awaiting = address })
		err := g.awaitListener(ctx, 50*time.Millisecond, choices...)
		p.update(g, func(state *run.Workers) { state.Awaiting = "" })
		switch {
		case err == nil:
		case fullWait || g.stop.given.Err() != nil:
			return fmt.Errorf("nothing listened on %s within start_timeout (%s): %w", address, timeout, err)
		default:
			w.aheadOf = address
			p.events.post(fmt.Sprintf(
				"Rank %d starts although nothing listens on %s after %s, as the server may be waiting for it",
				w.launch.Rank, address, timeout))
			return nil
		}
	}
	return nil
}

// startedTooEarly says whether a failed worker was started ahead of a server that is still not listening.
func (w *worker) startedTooEarly() bool {
	if w.aheadOf == "" || w.group.listens(w.group.stop.aborted, w.aheadOf) == nil {
		return false
	}
	w.group.pool.serversAreSlow.Store(true)
	return true
}

// awaitListener returns when one of the addresses accepts a connection, or else with the context.
func (g *workerGroup) awaitListener(ctx context.Context, interval time.Duration, addresses ...string) error {
	for {
		err := g.listens(ctx, addresses...)
		if err == nil || !wake.Sleep(ctx, interval) {
			return err
		}
	}
}

// listens tries each address once, and returns nil if one accepts a connection.
func (g *workerGroup) listens(ctx context.Context, addresses ...string) error {
	// The fallback dial would run on another goroutine, outside the task's network.
	dialer := net.Dialer{Timeout: 2 * time.Second, FallbackDelay: -1}
	return g.pool.config.Sandbox.InNetwork(func() (err error) {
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
