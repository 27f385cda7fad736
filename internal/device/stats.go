package device

import (
	"context"
	"time"

	"nomad-driver-elastic/internal/nomadplugin"
)

const minStatsInterval = 100 * time.Millisecond

// Stats measures every device at the interval that Nomad asks for.
func (p *Plugin) Stats(
	ctx context.Context, interval time.Duration, send func([]nomadplugin.DeviceGroupStats) error,
) error {
	devices, _, err := p.configured()
	if err != nil {
		return err
	}
	ticker := time.NewTicker(max(interval, minStatsInterval))
	defer ticker.Stop()
	for {
		if err := send(measure(devices)); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
	}
}

func measure(devices *catalog) (groups []nomadplugin.DeviceGroupStats) {
	for _, members := range byGroup(devices.list()) {
		byID := map[string]nomadplugin.DeviceStats{}
		for _, e := range members {
			byID[e.ID] = deviceStats(e.Problem, devices.sources[e.source].Stats(e.Device))
		}
		groups = append(groups, nomadplugin.DeviceGroupStats{
			Name: nomadplugin.DeviceName(members[0].Group), Devices: byID,
		})
	}
	return groups
}

// deviceStats puts a fault in the summary, the one place where "nomad node status" shows it.
func deviceStats(problem string, stats []Stat) nomadplugin.DeviceStats {
	health := nomadplugin.StatValue{Text: "healthy"}
	if problem != "" {
		health.Text = "unhealthy: " + problem
	}
	values := map[string]nomadplugin.StatValue{"Health": health}
	for _, stat := range stats {
		values[stat.Name] = nomadplugin.StatValue{Number: stat.Value, OutOf: stat.OutOf, Unit: stat.Unit}
	}
	summary := health
	if problem == "" && len(stats) > 0 {
		summary = values[stats[0].Name]
	}
	return nomadplugin.DeviceStats{At: time.Now(), Summary: summary, Values: values}
}
