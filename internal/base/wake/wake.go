// Package wake holds the two ways in which the project's loops wait.
package wake

import (
	"context"
	"time"
)

// Signal tells a loop to look again. Raising it twice before the loop looks counts once.
type Signal chan struct{}

// New returns a signal that is not raised.
func New() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Clear takes back a Raise, for a loop that is about to look anyway.
func (s Signal) Clear() {
	select {
	case <-s:
	default:
	}
}

// Wait reports false if ctx ended first.
func (s Signal) Wait(ctx context.Context) bool {
	select {
	case <-s:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Sleep reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
