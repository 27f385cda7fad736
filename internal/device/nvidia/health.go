package nvidia

import (
	"cmp"
	"encoding/binary"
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
	// needsReset holds an Xid by UUID. A reset needs NVML closed, and so a new process of the plugin.
	needsReset map[string]uint64
	// contained holds the GPUs whose count of ECC errors includes a contained one.
	contained map[string]bool
}

func newHealth(config device.Config) health {
	return health{
		ignored:    slices.Concat(harmlessXids, config.IgnoreXids),
		cooldown:   config.XidCooldown,
		watched:    map[nvml.Device]string{},
		faults:     map[target]fault{},
		needsReset: map[string]uint64{},
		contained:  map[string]bool{},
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
		h.note(event, now)
	}
}

func (h *health) note(event nvml.EventData, now time.Time) {
	uuid, xid := h.watched[event.Device], event.EventData
	where, until := target{uuid, event.GpuInstanceId}, now.Add(h.cooldown)
	switch {
	case event.EventType != nvml.EventTypeXidCriticalError:
		h.faults[where] = fault{"an uncorrectable ECC error", until}
	case xid == containedErrorXid:
		h.contained[uuid] = true
	case slices.Contains(h.ignored, xid):
	case slices.Contains(resetXids, xid):
		h.needsReset[uuid] = cmp.Or(h.needsReset[uuid], xid)
	default:
		h.faults[where] = fault{fmt.Sprintf("Xid %d", xid), until}
	}
}

func (h *health) recent(t target, now time.Time) string {
	if f := h.faults[t]; now.Before(f.until) {
		return "the GPU reported " + f.reason
	}
	return ""
}

// recoveryAction asks what the kernel driver wants done. Older ones cannot say.
func recoveryAction(gpu nvml.Device) (action nvml.DeviceGpuRecoveryAction, known bool) {
	fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	if gpu.GetFieldValues(fields) != nvml.SUCCESS || nvml.Return(fields[0].NvmlReturn) != nvml.SUCCESS {
		return 0, false
	}
	return nvml.DeviceGpuRecoveryAction(binary.NativeEndian.Uint32(fields[0].Value[:])), true
}

// problem says why a whole GPU is unfit. What the GPU itself reports outlasts a restart of the plugin.
func (h *health) problem(gpu nvml.Device, uuid string, now time.Time) string {
	if xid := h.needsReset[uuid]; xid != 0 {
		return fmt.Sprintf("the GPU reported Xid %d, and needs a reset", xid)
	}
	if reason := h.recent(target{uuid, wholeGPU}, now); reason != "" {
		return reason
	}
	action, known := recoveryAction(gpu)
	if action != nvml.GPU_RECOVERY_ACTION_NONE {
		return fmt.Sprintf("the GPU needs a reset or a reboot: its driver asks for recovery action %d", action)
	}
	count, result := gpu.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
	switch {
	case result == nvml.ERROR_GPU_IS_LOST || result == nvml.ERROR_RESET_REQUIRED:
		return result.Error()
	case result == nvml.SUCCESS && count > 0 && !known && !h.contained[uuid]:
		return "the GPU has had uncorrectable ECC errors and needs a reset"
	}
	if _, _, _, exhausted, result := gpu.GetRemappedRows(); result == nvml.SUCCESS && exhausted {
		return "the GPU could not remap a damaged row of memory"
	}
	return ""
}
