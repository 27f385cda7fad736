package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin"
)

const minStatsInterval = 100 * time.Millisecond

// TaskStats reads the kernel's counters itself, so that Nomad's polling never wakes the agent.
func (d *driver) TaskStats(
	ctx context.Context, id string, interval time.Duration, send func(nomadplugin.TaskUsage) error,
) error {
	t, err := d.task(id)
	if err != nil {
		return err
	}
	s, err := d.currentSettings()
	if err != nil {
		return err
	}
	m := meter{coreMHz: s.coreMHz}
	for !t.ended() {
		// The cgroups go a moment before the agent does.
		usage, err := sandbox.Measure(t.Sandbox, t.Agent.Pid)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENODEV) {
			return fmt.Errorf("reading the task's usage: %w", err)
		}
		if err == nil {
			if err := send(m.next(usage, time.Now())); err != nil {
				return err
			}
		}
		if !wake.Sleep(ctx, max(interval, minStatsInterval)) {
			return nil
		}
	}
	// Nomad would ask again at once if the stream ended first.
	<-ctx.Done()
	return nil
}

// A meter turns CPU times, which add up, into rates.
type meter struct {
	coreMHz float64
	last    sandbox.Usage
	lastAt  time.Time
}

func (m *meter) next(usage sandbox.Usage, now time.Time) nomadplugin.TaskUsage {
	if m.lastAt.IsZero() {
		m.last = usage
	}
	elapsed := now.Sub(m.lastAt)
	total := m.usage(m.last.ProcessUsage, usage.ProcessUsage, elapsed)
	total.Memory = (*nomadplugin.MemoryUsage)(usage.Memory)
	total.Throttling = (*nomadplugin.Throttling)(usage.Throttling)
	byPid := make(map[int]nomadplugin.Usage, len(usage.ByPid))
	for pid, process := range usage.ByPid {
		byPid[pid] = m.usage(m.last.ByPid[pid], process, elapsed)
	}
	m.last, m.lastAt = usage, now
	return nomadplugin.TaskUsage{At: now, Total: total, ByPid: byPid}
}

func (m *meter) usage(before, after sandbox.ProcessUsage, elapsed time.Duration) nomadplugin.Usage {
	percent := func(spent time.Duration) float64 { return 100 * max(spent, 0).Seconds() / max(elapsed, 1).Seconds() }
	user, system := percent(after.UserTime-before.UserTime), percent(after.SystemTime-before.SystemTime)
	return nomadplugin.Usage{
		UserPercent: user, SystemPercent: system, MHz: (user + system) / 100 * m.coreMHz, RSS: after.RSS,
	}
}
