package devices

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"nomad-driver-elastic/internal/core/grant"
)

// The kernel's list of devices gives this major number to NVIDIA's GPUs.
const nvidiaMajor = 195

// Withheld returns the devices that a task must not open: those that nomad-device-elastic
// manages, and NVIDIA's GPUs whichever plugin manages them, less the task's own. The paths are
// the device nodes that Nomad gave the task. Only a process that Nomad started can call it.
func Withheld(d grant.Devices, paths []string) ([]Node, error) {
	inventory, err := ClientInventory()
	if err != nil {
		return nil, fmt.Errorf("finding the list of managed devices: %w", err)
	}
	managed, err := inventory.Read()
	if err != nil {
		return nil, fmt.Errorf("reading the list of managed devices: %w", err)
	}
	gpus, err := readGPUs(os.DirFS("/proc/driver/nvidia"))
	if err != nil {
		return nil, fmt.Errorf("reading /proc/driver/nvidia: %w", err)
	}
	granted := make([]Node, len(paths))
	for i, path := range paths {
		if granted[i], err = StatNode(path); err != nil {
			return nil, fmt.Errorf("a device of this task is gone: %w", err)
		}
	}
	return withheld(d, granted, managed, gpus), nil
}

func withheld(d grant.Devices, granted, managed []Node, gpus []kernelGPU) []Node {
	// nomad-device-nvidia names no nodes, so they have to be found from the UUIDs.
	byUUID := d.Vendor == grant.VendorNVIDIA && !slices.ContainsFunc(gpus, func(g kernelGPU) bool {
		return slices.Contains(granted, g.node)
	})
	for _, gpu := range gpus {
		managed = append(managed, gpu.node)
		if byUUID && gpu.mayBelongTo(d) {
			granted = append(granted, gpu.node)
		}
	}
	managed = slices.DeleteFunc(managed, func(n Node) bool { return slices.Contains(granted, n) })
	slices.SortFunc(managed, func(a, b Node) int { return grant.CompareNumeric(a.String(), b.String()) })
	return slices.Compact(managed)
}

// OnlyGPUs reports whether a task's whole NVIDIA GPUs are the only ones that it can open, given
// the nodes that it is really denied.
func OnlyGPUs(d grant.Devices, denied []Node) bool {
	gpus, err := readGPUs(os.DirFS("/proc/driver/nvidia"))
	return err == nil && onlyGPUs(d, denied, gpus)
}

func onlyGPUs(d grant.Devices, denied []Node, gpus []kernelGPU) bool {
	open := slices.DeleteFunc(slices.Clone(gpus), func(gpu kernelGPU) bool { return slices.Contains(denied, gpu.node) })
	whole := d.Vendor == grant.VendorNVIDIA && d.VisibleEnv == grant.CUDAVisibleEnv && !d.MIG
	return whole && len(open) == len(d.IDs) && len(open) > 0
}

// kernelGPU is what NVIDIA's kernel module says of a GPU.
type kernelGPU struct {
	node Node
	// uuid holds question marks until something has used the GPU.
	uuid   string
	sliced bool
}

// mayBelongTo errs towards yes, as the module does not say which GPU a MIG slice is on.
func (g kernelGPU) mayBelongTo(d grant.Devices) bool {
	return slices.Contains(d.IDs, g.uuid) || g.uuid == "" || strings.Contains(g.uuid, "?") || d.MIG && g.sliced
}

func readGPUs(proc fs.FS) ([]kernelGPU, error) {
	files, err := fs.Glob(proc, "gpus/*/information")
	if err != nil {
		return nil, err
	}
	var gpus []kernelGPU
	for _, file := range files {
		text, err := fs.ReadFile(proc, file)
		if err != nil {
			// One GPU that fell off the bus must not keep every task from starting.
			continue
		}
		minor, err := strconv.ParseUint(ProcField(string(text), "Device Minor"), 10, 32)
		if err != nil {
			continue // The module has excluded this GPU, so it has no node.
		}
		instances, err := fs.Glob(proc, fmt.Sprintf("capabilities/gpu%d/mig/gi*", minor))
		if err != nil {
			return nil, err
		}
		gpus = append(gpus, kernelGPU{
			node:   Node{Major: nvidiaMajor, Minor: uint32(minor)},
			uuid:   ProcField(string(text), "GPU UUID"),
			sliced: len(instances) > 0,
		})
	}
	return gpus, nil
}

// ProcField returns a value from the "name: value" lines of a file in /proc/driver/nvidia.
func ProcField(text, name string) string {
	for line := range strings.Lines(text) {
		if value, found := strings.CutPrefix(line, name+":"); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
