package driver

import (
	"context"
	"errors"
	"time"

	"nomad-driver-elastic/internal/cluster/client"
)

// nomadPatience covers a client's start, as it opens its API only after the first fingerprint.
const nomadPatience = 20 * time.Second

// nomadHealth tells a nomad block that does not work from an API that is away for a while. The
// difference matters: when a job is scaled, Nomad replaces its tasks on a node whose driver is unhealthy.
type nomadHealth struct {
	// answered is true once a probe has succeeded.
	answered bool
	// goodAt is the last time at which nothing was wrong on this node.
	goodAt time.Time
}

func newNomadHealth(now time.Time) *nomadHealth { return &nomadHealth{goodAt: now} }

// judge returns the error of a probe if it makes the driver unhealthy.
func (h *nomadHealth) judge(err error, now time.Time) error {
	kind := client.KindOf(err)
	// The client itself passes these on from servers that are down or slow.
	serversAway := kind == client.NoLeader || h.answered && (kind == client.Other || errors.Is(err, context.DeadlineExceeded))
	switch {
	case err == nil, serversAway:
		h.answered, h.goodAt = h.answered || err == nil, now
		return nil
	case !h.answered && (kind == client.Denied || kind == client.TLSFailed || kind == client.TLSRequired):
		return err
	case now.Sub(h.goodAt) < nomadPatience:
		return nil
	}
	return err
}
