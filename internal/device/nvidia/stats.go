package nvidia

import (
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"nomad-driver-elastic/internal/device"
)

// Stats leaves out what NVML does not measure. For a MIG slice that is all but memory.
func (s *Source) Stats(d device.Device) []device.Stat {
	s.mu.Lock()
	defer s.mu.Unlock()
	handle, found := s.handles[d.ID]
	if !found {
		return nil
	}
	var stats []device.Stat
	if memory, result := handle.GetMemoryInfo(); result == nvml.SUCCESS {
		stats = append(stats, device.MemoryStat(memory.Used, memory.Total))
	}
	if d.MIG {
		return stats
	}
	if busy, result := handle.GetUtilizationRates(); result == nvml.SUCCESS {
		stats = append(stats, device.Stat{Name: "Utilization", Unit: "%", Value: int64(busy.Gpu)})
	}
	if degrees, result := handle.GetTemperature(nvml.TEMPERATURE_GPU); result == nvml.SUCCESS {
		stats = append(stats, device.Stat{Name: "Temperature", Unit: "C", Value: int64(degrees)})
	}
	if milliwatts, result := handle.GetPowerUsage(); result == nvml.SUCCESS {
		stats = append(stats, device.Stat{Name: "Power", Unit: "W", Value: int64(milliwatts / 1000)})
	}
	return stats
}
