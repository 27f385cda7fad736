// Package grant describes what device plugins gave a task, and what they kept from it.
// Both plugins import it, so it must never need NVML or cgo.
package grant

import (
	"fmt"
	"strconv"
	"strings"
)

// Variables that NVIDIA's software reads.
const (
	CUDAVisibleEnv   = "CUDA_VISIBLE_DEVICES"
	NVIDIAVisibleEnv = "NVIDIA_VISIBLE_DEVICES"
)

// Names that NVIDIA's devices have in a jobspec.
const (
	VendorNVIDIA = "nvidia"
	TypeGPU      = "gpu"
)

// Devices is the accelerators of one task. The zero value is a task without any.
type Devices struct {
	Vendor string `json:"vendor,omitempty"`
	// Type is "gpu", "npu" and so on.
	Type string `json:"type,omitempty"`
	// IDs is the visible list, in order.
	IDs []string `json:"ids,omitempty"`
	// VisibleEnv is the variable from which the vendor's runtime reads that list. It may be empty.
	VisibleEnv string `json:"visible_env,omitempty"`
	// MIG marks slices of NVIDIA GPUs. A process can use only one of those.
	MIG bool `json:"mig,omitempty"`
	// Numbered says that CUDA can open these GPUs and no others, and so knows them as 0, 1 and so on.
	// Only the driver can tell.
	Numbered bool `json:"numbered,omitempty"`
}

// Workers returns how many workers a member runs. An nproc of 0 means one per device.
func (d Devices) Workers(nproc int, share bool) (int, error) {
	switch {
	case nproc < 0:
		return 0, fmt.Errorf("nproc = %d: must not be negative", nproc)
	case nproc == 0:
		return max(len(d.IDs), 1), nil
	case len(d.IDs) > 0 && nproc > len(d.IDs) && !share:
		return 0, fmt.Errorf("nproc = %d: the task has only %d %s/%s; ask for more, or set share_devices = true",
			nproc, len(d.IDs), d.Vendor, d.Type)
	}
	return nproc, nil
}

// Visible returns the list that one worker sees.
func (d Devices) Visible(localRank int) []string {
	if d.MIG && len(d.IDs) > 0 {
		return []string{d.IDs[localRank%len(d.IDs)]}
	}
	return d.IDs
}

// Position returns where a worker's own device is in the list that it sees.
// Workers that share devices take them in turn.
func (d Devices) Position(localRank int) int {
	return localRank % max(len(d.Visible(localRank)), 1)
}

// Env returns the visible-devices variables of one worker. They win over the task's own.
func (d Devices) Env(localRank int) map[string]string {
	env := map[string]string{NVIDIAVisibleEnv: "void"}
	// Other makers' GPU runtimes obey CUDA's variable too, so an empty one would hide their devices.
	if d.Type != TypeGPU {
		env[CUDAVisibleEnv] = ""
	}
	visible := strings.Join(d.Visible(localRank), ",")
	if d.Vendor == VendorNVIDIA && d.Type == TypeGPU {
		env[NVIDIAVisibleEnv] = visible
	}
	if d.VisibleEnv != "" {
		env[d.VisibleEnv] = visible
	}
	// DeepSpeed, vLLM and Paddle read the list as integers.
	if d.Numbered {
		numbers := make([]string, len(d.IDs))
		for i := range numbers {
			numbers[i] = strconv.Itoa(i)
		}
		env[CUDAVisibleEnv] = strings.Join(numbers, ",")
		// They take those for NVML's, which follow the bus.
		env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
	}
	return env
}
