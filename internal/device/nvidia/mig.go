package nvidia

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"nomad-driver-elastic/internal/device"
	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/nomadplugin"
)

// slices returns the MIG slices of a GPU, which itself can run nothing.
func (s *Source) slices(gpu device.Device, handle nvml.Device, minor int) ([]device.Device, error) {
	count, result := handle.GetMaxMigDeviceCount()
	if result != nvml.SUCCESS {
		return nil, failed("counting its MIG slices", result)
	}
	var (
		found []device.Device
		errs  []error
	)
	for index := range count {
		sliceHandle, result := handle.GetMigDeviceHandleByIndex(index)
		if result == nvml.ERROR_NOT_FOUND {
			continue
		}
		var slice device.Device
		err := failed("opening it", result)
		if err == nil {
			slice, err = s.slice(gpu, sliceHandle, minor)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("MIG slice %d: %w", index, err))
			continue
		}
		s.handles[slice.ID] = sliceHandle
		found = append(found, slice)
	}
	return found, errors.Join(errs...)
}

func (s *Source) slice(gpu device.Device, handle nvml.Device, minor int) (device.Device, error) {
	uuid, uuidResult := handle.GetUUID()
	model, modelResult := handle.GetName()
	instance, instanceResult := handle.GetGpuInstanceId()
	compute, computeResult := handle.GetComputeInstanceId()
	size, sizeResult := handle.GetAttributes()
	if err := failed("identifying it", uuidResult, modelResult, instanceResult, computeResult, sizeResult); err != nil {
		return device.Device{}, err
	}
	slice := gpu
	// The name holds the profile, so slices of each size are a group of their own.
	slice.Group.Model = model
	slice.ID, slice.Visible, slice.MIG = uuid, uuid, true
	slice.MemoryMiB = int64(size.MemorySizeMB)
	slice.Problem = cmp.Or(gpu.Problem, s.health.recent(target{gpu.ID, uint32(instance)}, s.now()))
	slice.Attributes = maps.Clone(gpu.Attributes)
	slice.Attributes["mig"] = nomadplugin.Bool(true)

	// A process may use a slice if it can open the slice's two capability nodes.
	instanceDir := filepath.Join(s.root, fmt.Sprintf("proc/driver/nvidia/capabilities/gpu%d/mig/gi%d", minor, instance))
	for _, dir := range []string{instanceDir, filepath.Join(instanceDir, fmt.Sprintf("ci%d", compute))} {
		access, err := os.ReadFile(filepath.Join(dir, "access"))
		if err != nil {
			return device.Device{}, err
		}
		slice.Own = slices.Concat(slice.Own, s.existing("dev/nvidia-caps/nvidia-cap"+devices.ProcField(string(access), "DeviceFileMinor")))
	}
	return slice, nil
}
