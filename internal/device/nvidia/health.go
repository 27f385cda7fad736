package nvidia

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"nomad-driver-elastic/internal/device"
)

const (
	// wholeGPU is the instance of an event that belongs to no one MIG slice.
	wholeGPU = math.MaxUint32
	// maxEvents keeps a storm of events from holding up the fingerprint.
	maxEvents     = 1000
	watchedEvents = nvml.EventTypeXidCriticalError | nvml.EventTypeDoubleBitEccError
)

// harmlessXids come from a bug in a program, or tell of something that the GPU has dealt with.
var harmlessXids = []uint64{13, 31, 43, 45, 63, 68, 92, 94, 109}

type target struct {
	gpu      string
	instance uint32
}

type fault struct {
	reason string
	until  time.Time
}

// health judges GPUs by their recent events and by the state that they report.
type health struct {
	ignored  []uint64
	cooldown time.Duration
	events   nvml.EventSet
	// watched gives an event's UUID, which a GPU that fell off the bus can no longer tell.
	watched map[nvml.Device]string
	faults  map[target]fault
}

func newHealth(config device.Config) health {
	return health{
		ignored:  slices.Concat(harmlessXids, config.IgnoreXids),
		cooldown: config.XidCooldown,
		watched:  map[nvml.Device]string{},
		faults:   map[target]fault{},
	}
}

// watch subscribes to a GPU's events, unless that is done.
func (h *health) watch(library nvml.Interface, gpu nvml.Device, uuid string) error {
	if h.watched[gpu] == uuid {
		return nil
	}
	const doing = "subscribing to its Xid and ECC events"
	if h.events == nil {
		events, result := library.EventSetCreate()
		if result != nvml.SUCCESS {
			return failed(doing, result)
		}
		h.events = events
	}
	supported, result := gpu.GetSupportedEventTypes()
	if result == nvml.SUCCESS {
		result = gpu.RegisterEvents(supported&watchedEvents, h.events)
	}
	if result == nvml.SUCCESS {
		h.watched[gpu] = uuid
	}
	return failed(doing, result)
}

// forget drops the subscriptions, but not the faults.
func (h *health) forget() {
	if h.events != nil {
		_ = h.events.Free() // There is nothing to do about a failure.
	}
	h.events = nil
	clear(h.watched)
}

// collect takes in the events since the last call.
func (h *health) collect(now time.Time) {
	for i := 0; h.events != nil && i < maxEvents; i++ {
		event, result := h.events.Wait(0)
		if result != nvml.SUCCESS {
			if result != nvml.ERROR_TIMEOUT {
				h.forget()
			}
			return
		}
		reason := "an uncorrectable ECC error"
		if event.EventType == nvml.EventTypeXidCriticalError {
			if slices.Contains(h.ignored, event.EventData) {
				continue
			}
			reason = fmt.Sprintf("Xid %d", event.EventData)
		}
		h.faults[target{h.watched[event.Device], event.GpuInstanceId}] = fault{reason, now.Add(h.cooldown)}
	}
}

func (h *health) recent(t target, now time.Time) string {
	if f := h.faults[t]; now.Before(f.until) {
		return "the GPU reported " + f.reason
	}
	return ""
}

// problem says why a whole GPU is unfit. Damaged memory shows in its counters until it is reset,
// so that outlasts both the cooldown and a restart of the plugin.
func (h *health) problem(gpu nvml.Device, uuid string, now time.Time) string {
	if reason := h.recent(target{uuid, wholeGPU}, now); reason != "" {
		return reason
	}
	count, result := gpu.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
	switch {
	case result == nvml.ERROR_GPU_IS_LOST || result == nvml.ERROR_RESET_REQUIRED:
		return result.Error()
	case result == nvml.SUCCESS && count > 0:
		return "the GPU has had uncorrectable ECC errors and needs a reset"
	}
	if _, _, _, exhausted, result := gpu.GetRemappedRows(); result == nvml.SUCCESS && exhausted {
		return "the GPU could not remap a damaged row of memory"
	}
	return ""
}
