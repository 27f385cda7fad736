package nomadplugin

import (
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// TaskUsage is one sample of what a task uses.
type TaskUsage struct {
	At    time.Time
	Total Usage
	ByPid map[int]Usage
}

// Usage is what one or more processes use.
type Usage struct {
	// UserPercent and SystemPercent are of one core. MHz is both in Nomad's unit of CPU.
	UserPercent, SystemPercent, MHz float64
	RSS                             uint64
	// Memory and Throttling are nil if they were not measured.
	Memory     *MemoryUsage
	Throttling *Throttling
}

// MemoryUsage is in bytes. Peak is 0 if it was not measured.
type MemoryUsage struct{ Usage, Peak, Cache, Swap uint64 }

// Throttling is how often and how long a CPU quota held a task back.
type Throttling struct {
	Periods uint64
	Time    time.Duration
}

func (u TaskUsage) encode(id string) *pb.TaskUsage {
	byPid := make(map[string]*pb.Usage, len(u.ByPid))
	for pid, process := range u.ByPid {
		byPid[strconv.Itoa(pid)] = process.encode()
	}
	return &pb.TaskUsage{Id: id, Timestamp: timestamppb.New(u.At), Total: u.Total.encode(), ByPid: byPid}
}

// encode lists the measured fields, as Nomad shows no others.
func (u Usage) encode() *pb.Usage {
	cpu := &pb.CpuUsage{
		UserMode: u.UserPercent, SystemMode: u.SystemPercent,
		Percent: u.UserPercent + u.SystemPercent, TotalTicks: u.MHz,
		MeasuredFields: []pb.CpuField{
			pb.CpuField_CPU_FIELD_USER_MODE, pb.CpuField_CPU_FIELD_SYSTEM_MODE,
			pb.CpuField_CPU_FIELD_PERCENT, pb.CpuField_CPU_FIELD_TOTAL_TICKS,
		},
	}
	if u.Throttling != nil {
		cpu.ThrottledPeriods, cpu.ThrottledTime = u.Throttling.Periods, uint64(u.Throttling.Time)
		cpu.MeasuredFields = append(cpu.MeasuredFields,
			pb.CpuField_CPU_FIELD_THROTTLED_PERIODS, pb.CpuField_CPU_FIELD_THROTTLED_TIME)
	}
	memory := &pb.MemoryUsage{Rss: u.RSS, MeasuredFields: []pb.MemoryField{pb.MemoryField_MEMORY_FIELD_RSS}}
	if m := u.Memory; m != nil {
		memory.Usage, memory.Cache, memory.Swap, memory.MaxUsage = m.Usage, m.Cache, m.Swap, m.Peak
		memory.MeasuredFields = append(memory.MeasuredFields,
			pb.MemoryField_MEMORY_FIELD_USAGE, pb.MemoryField_MEMORY_FIELD_CACHE, pb.MemoryField_MEMORY_FIELD_SWAP)
		if m.Peak > 0 {
			memory.MeasuredFields = append(memory.MeasuredFields, pb.MemoryField_MEMORY_FIELD_MAX_USAGE)
		}
	}
	return &pb.Usage{Cpu: cpu, Memory: memory}
}
