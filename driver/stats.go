package driver

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

const minStatsInterval = 100 * time.Millisecond

// TaskStats reads the kernel's counters itself, so that Nomad's polling never wakes the agent.
func (d *driver) TaskStats(args *pb.StatsArgs, stream pb.Driver_TaskStatsServer) error {
	t, err := d.task(args.GetTaskId())
	if err != nil {
		return err
	}
	s, err := d.currentSettings()
	if err != nil {
		return err
	}
	m := meter{coreMHz: coreMHz(s.nomadConfig.GetDriver().GetTopology())}
	for !t.ended() {
		// The cgroups go a moment before the agent does.
		usage, err := sandbox.Measure(t.Sandbox, t.Agent.Pid)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENODEV) {
			return fmt.Errorf("reading the task's usage: %w", err)
		}
		if err == nil {
			if err := stream.Send(&pb.StatsReply{Stats: m.next(args.GetTaskId(), usage, time.Now())}); err != nil {
				return err
			}
		}
		if !wake.Sleep(stream.Context(), max(args.GetCollectionInterval().AsDuration(), minStatsInterval)) {
			return nil
		}
	}
	// Nomad would ask again at once if the stream ended first.
	<-stream.Context().Done()
	return nil
}

// coreMHz is what one busy core counts for in Nomad's unit of CPU.
func coreMHz(topology *pb.Topology) float64 {
	var total uint64
	for _, core := range topology.GetCores() {
		total += cmp.Or(core.GetBaseSpeed(), core.GetMaxSpeed(), core.GetGuessSpeed())
	}
	return float64(cmp.Or(topology.GetOverrideTotalCompute(), total)) / float64(max(len(topology.GetCores()), 1))
}

// A meter turns CPU times, which add up, into rates.
type meter struct {
	coreMHz float64
	last    sandbox.Usage
	lastAt  time.Time
}

func (m *meter) next(id string, usage sandbox.Usage, now time.Time) *pb.TaskUsage {
	if m.lastAt.IsZero() {
		m.last = usage
	}
	elapsed := now.Sub(m.lastAt)
	total := m.usage(m.last.ProcessUsage, usage.ProcessUsage, elapsed)
	if memory := usage.Memory; memory != nil {
		total.Memory.Usage, total.Memory.Cache, total.Memory.Swap = memory.Usage, memory.Cache, memory.Swap
		total.Memory.MeasuredFields = append(total.Memory.MeasuredFields,
			pb.MemoryField_MEMORY_FIELD_USAGE, pb.MemoryField_MEMORY_FIELD_CACHE, pb.MemoryField_MEMORY_FIELD_SWAP)
		if total.Memory.MaxUsage = memory.Peak; memory.Peak > 0 {
			total.Memory.MeasuredFields = append(total.Memory.MeasuredFields, pb.MemoryField_MEMORY_FIELD_MAX_USAGE)
		}
	}
	if throttling := usage.Throttling; throttling != nil {
		total.Cpu.ThrottledPeriods, total.Cpu.ThrottledTime = throttling.Periods, uint64(throttling.Time)
		total.Cpu.MeasuredFields = append(total.Cpu.MeasuredFields, pb.CpuField_CPU_FIELD_THROTTLED_PERIODS, pb.CpuField_CPU_FIELD_THROTTLED_TIME)
	}
	byPid := make(map[string]*pb.Usage, len(usage.ByPid))
	for pid, process := range usage.ByPid {
		byPid[strconv.Itoa(pid)] = m.usage(m.last.ByPid[pid], process, elapsed)
	}
	m.last, m.lastAt = usage, now
	return &pb.TaskUsage{Id: id, Timestamp: timestamppb.New(now), Total: total, ByPid: byPid}
}

func (m *meter) usage(before, after sandbox.ProcessUsage, elapsed time.Duration) *pb.Usage {
	percent := func(spent time.Duration) float64 { return 100 * max(spent, 0).Seconds() / max(elapsed, 1).Seconds() }
	user, system := percent(after.UserTime-before.UserTime), percent(after.SystemTime-before.SystemTime)
	return &pb.Usage{
		Cpu: &pb.CpuUsage{
			UserMode: user, SystemMode: system, Percent: user + system, TotalTicks: (user + system) / 100 * m.coreMHz,
			MeasuredFields: []pb.CpuField{
				pb.CpuField_CPU_FIELD_USER_MODE, pb.CpuField_CPU_FIELD_SYSTEM_MODE, pb.CpuField_CPU_FIELD_PERCENT, pb.CpuField_CPU_FIELD_TOTAL_TICKS,
			},
		},
		Memory: &pb.MemoryUsage{Rss: after.RSS, MeasuredFields: []pb.MemoryField{pb.MemoryField_MEMORY_FIELD_RSS}},
	}
}
