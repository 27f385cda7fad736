// Package nvidia finds NVIDIA's GPUs and MIG slices through NVML, which is loaded at run time.
package nvidia

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/device"
	"nomad-driver-elastic/internal/nomadplugin"
)

// Source is a device.Source.
type Source struct {
	library nvml.Interface
	// root holds dev and proc.
	root string
	now  func() time.Time
	// modprobe runs nvidia-modprobe.
	modprobe func(args ...string) error

	mu      sync.Mutex
	loaded  bool
	health  health
	handles map[string]nvml.Device
}

// New returns a source that loads NVML when it is first asked for devices.
func New(config device.Config) device.Source {
	return newSource(nvml.New(), config, "/", time.Now)
}

func newSource(library nvml.Interface, config device.Config, root string, now func() time.Time) *Source {
	return &Source{library: library, root: root, now: now, modprobe: runModprobe, health: newHealth(config)}
}

// Discover finds nothing, without an error, on a machine that has no NVIDIA library.
func (s *Source) Discover() ([]device.Device, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handles = map[string]nvml.Device{}
	if !s.loaded {
		switch result := s.library.Init(); result {
		case nvml.SUCCESS:
			s.loaded = true
		case nvml.ERROR_LIBRARY_NOT_FOUND:
			return nil, nil
		default:
			return nil, failed("starting NVML", result)
		}
	}
	count, result := s.library.DeviceGetCount()
	if result != nvml.SUCCESS {
		// The kernel module may have been reloaded, and then only a fresh start helps.
		s.health.forget()
		_ = s.library.Shutdown()
		s.loaded = false
		return nil, failed("counting GPUs", result)
	}
	s.health.collect(s.now())
	noUnifiedMemory := ""
	if count > 0 {
		noUnifiedMemory = s.ensureUnifiedMemory()
	}
	var (
		devices []device.Device
		errs    []error
	)
	for index := range count {
		found, err := s.inspect(index)
		for _, gpu := range found {
			gpu.Problem = cmp.Or(gpu.Problem, noUnifiedMemory)
			devices = append(devices, gpu)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("GPU %d: %w", index, err))
		}
	}
	return devices, errors.Join(errs...)
}

// inspect returns one GPU, or its slices if it is in MIG mode.
func (s *Source) inspect(index int) ([]device.Device, error) {
	handle, result := s.library.DeviceGetHandleByIndex(index)
	if result != nvml.SUCCESS {
		return nil, failed("opening it", result)
	}
	uuid, uuidResult := handle.GetUUID()
	model, modelResult := handle.GetName()
	minor, minorResult := handle.GetMinorNumber()
	if err := failed("identifying it", uuidResult, modelResult, minorResult); err != nil {
		return nil, err
	}
	notWatched := s.health.watch(s.library, handle, uuid)
	gpu := device.Device{
		Group:      device.Group{Vendor: grant.VendorNVIDIA, Type: grant.TypeGPU, Model: model},
		ID:         uuid,
		Visible:    uuid,
		VisibleEnv: grant.CUDAVisibleEnv,
		Own:        []device.Path{device.HostPath(filepath.Join(s.root, fmt.Sprintf("dev/nvidia%d", minor)))},
		Shared: append([]device.Path{device.HostPath(filepath.Join(s.root, "dev/nvidiactl"))},
			s.existing(unifiedMemoryNode, "dev/nvidia-uvm-tools")...),
		Problem: s.health.problem(handle, uuid, s.now()),
	}
	s.describe(&gpu, handle)
	switch mode, _, result := handle.GetMigMode(); {
	case result == nvml.SUCCESS && mode == nvml.DEVICE_MIG_ENABLE:
		found, err := s.slices(gpu, handle, minor)
		return found, errors.Join(err, notWatched)
	case result != nvml.SUCCESS && result != nvml.ERROR_NOT_SUPPORTED:
		return nil, failed("reading its MIG mode", result)
	}
	s.handles[uuid] = handle
	return []device.Device{gpu}, notWatched
}

// describe adds the facts that NVML has. Not every model reports them all.
func (s *Source) describe(gpu *device.Device, handle nvml.Device) {
	gpu.Attributes = map[string]nomadplugin.Attribute{"mig": nomadplugin.Bool(false)}
	if version, result := s.library.SystemGetDriverVersion(); result == nvml.SUCCESS {
		gpu.DriverVersion = version
	}
	if version, result := s.library.SystemGetCudaDriverVersion(); result == nvml.SUCCESS {
		gpu.Attributes["cuda_version"] = nomadplugin.String(fmt.Sprintf("%d.%d", version/1000, version%1000/10))
	}
	if major, minor, result := handle.GetCudaComputeCapability(); result == nvml.SUCCESS {
		gpu.Attributes["compute_capability"] = nomadplugin.String(fmt.Sprintf("%d.%d", major, minor))
	}
	if memory, result := handle.GetMemoryInfo(); result == nvml.SUCCESS {
		gpu.MemoryMiB = int64(memory.Total >> 20)
	}
	if pci, result := handle.GetPciInfo(); result == nvml.SUCCESS {
		gpu.PCIBusID = fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device)
	}
}

func (s *Source) existing(names ...string) []device.Path {
	var paths []device.Path
	for _, name := range names {
		path := filepath.Join(s.root, name)
		if _, err := os.Stat(path); err == nil {
			paths = append(paths, device.HostPath(path))
		}
	}
	return paths
}

// failed returns the first result that is not a success.
func failed(doing string, results ...nvml.Return) error {
	for _, result := range results {
		if result != nvml.SUCCESS {
			return fmt.Errorf("%s: %w", doing, result)
		}
	}
	return nil
}
