package driver

import (
	"testing"
	"time"

	"nomad-driver-elastic/internal/host/sandbox"
)

func TestMeterReportsRatesSinceTheLastSample(t *testing.T) {
	m := meter{coreMHz: 2000}
	start := time.Unix(1000, 0)
	for _, c := range []struct {
		at, user, system time.Duration
		percent, ticks   float64
	}{
		{0, time.Hour, 0, 0, 0}, // a task that ran before this driver did
		{2 * time.Second, time.Hour + 2*time.Second, time.Second, 150, 3000},
		{3 * time.Second, time.Minute, time.Second, 0, 0},
	} {
		usage := sandbox.Usage{ProcessUsage: sandbox.ProcessUsage{UserTime: c.user, SystemTime: c.system}}
		got := m.next(usage, start.Add(c.at)).Total
		if got.UserPercent+got.SystemPercent != c.percent || got.MHz != c.ticks {
			t.Errorf("at %s got %v, want %v%% and %v MHz", c.at, got, c.percent, c.ticks)
		}
	}
}
