package driver

import (
	"testing"
	"time"

	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

func TestMeterReportsRatesSinceTheLastSample(t *testing.T) {
	m := meter{coreMHz: coreMHz(&pb.Topology{Cores: []*pb.Core{{BaseSpeed: 3000}, {GuessSpeed: 1000}}})}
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
		if got := m.next("id", usage, start.Add(c.at)).GetTotal().GetCpu(); got.GetPercent() != c.percent || got.GetTotalTicks() != c.ticks {
			t.Errorf("at %s got %v, want %v%% and %v MHz", c.at, got, c.percent, c.ticks)
		}
	}
}
