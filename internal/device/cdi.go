package device

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tags.cncf.io/container-device-interface/pkg/cdi"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/host/devices"
)

// cdiSource finds the devices that Container Device Interface specs describe.
type cdiSource struct {
	*kernel
	dirs []string
	// skipNVIDIA leaves NVIDIA's GPUs to NVML, so that none is ever offered under two names.
	skipNVIDIA bool
}

func (s cdiSource) Discover() ([]Device, error) {
	cache, err := cdi.NewCache(cdi.WithSpecDirs(s.dirs...), cdi.WithAutoRefresh(false))
	if err != nil {
		return nil, err
	}
	var devices []Device
	for _, name := range cache.ListDevices() {
		entry := cache.GetDevice(name)
		found := s.describe(entry)
		if entry.Name != "all" && (!s.skipNVIDIA || !isNVIDIAGPU(found.Group)) {
			devices = append(devices, found)
		}
	}
	var errs []error
	for path, problems := range cache.GetErrors() {
		errs = append(errs, fmt.Errorf("CDI spec %s: %w", path, errors.Join(problems...)))
	}
	slices.SortFunc(errs, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
	return withoutAliases(devices), errors.Join(errs...)
}

func isNVIDIAGPU(g Group) bool { return g.Vendor == grant.VendorNVIDIA && g.Type == grant.TypeGPU }

func (s cdiSource) describe(entry *cdi.Device) Device {
	spec := entry.GetSpec()
	found := Device{
		Group:   Group{Vendor: devices.CDIVendor(spec.GetVendor()), Type: spec.GetClass(), Model: "cdi"},
		ID:      entry.GetQualifiedName(),
		Visible: entry.Name,
		Own:     cdiPaths(entry.ContainerEdits),
		Shared:  cdiPaths(spec.ContainerEdits),
		Mounts:  append(cdiMounts(spec.ContainerEdits), cdiMounts(entry.ContainerEdits)...),
		Env:     map[string]string{},
	}
	for _, variable := range spec.ContainerEdits.Env {
		name, value, _ := strings.Cut(variable, "=")
		found.Env[name] = value
	}
	for _, variable := range entry.ContainerEdits.Env {
		name, value, _ := strings.Cut(variable, "=")
		found.Env[name] = value
		if strings.HasSuffix(name, "_VISIBLE_DEVICES") {
			found.VisibleEnv, found.Visible = name, value
		}
	}
	if isNVIDIAGPU(found.Group) {
		found.VisibleEnv, found.Visible = grant.CUDAVisibleEnv, entry.Name
		found.MIG, found.Renumber = grant.IsMIG(entry.Name), !hasUUID(found)
	}
	s.complete(&found)
	return found
}

func hasUUID(d Device) bool { return strings.HasPrefix(d.Visible, "GPU-") || grant.IsMIG(d.Visible) }

func cdiPaths(edits specs.ContainerEdits) []Path {
	var paths []Path
	for _, node := range edits.DeviceNodes {
		paths = append(paths, Path{Host: cmp.Or(node.HostPath, node.Path), Task: node.Path, Permissions: cmp.Or(node.Permissions, "rw")})
	}
	return paths
}

// cdiMounts keeps the bind mounts, as Nomad has no other kind.
func cdiMounts(edits specs.ContainerEdits) []Mount {
	var mounts []Mount
	for _, mount := range edits.Mounts {
		if mount != nil && (mount.Type == "" || mount.Type == "bind" || mount.Type == "none") {
			mounts = append(mounts, Mount{Host: mount.HostPath, Task: mount.ContainerPath, ReadOnly: slices.Contains(mount.Options, "ro")})
		}
	}
	return mounts
}

// withoutAliases drops each entry that only names other entries' nodes again. Specs list a
// device by index and by UUID, and list bundles of devices.
func withoutAliases(devices []Device) []Device {
	slices.SortFunc(devices, func(a, b Device) int {
		switch {
		case len(a.Own) != len(b.Own):
			return cmp.Compare(len(a.Own), len(b.Own))
		case hasUUID(a) && !hasUUID(b):
			return -1
		case hasUUID(b) && !hasUUID(a):
			return 1
		}
		return grant.CompareNumeric(a.ID, b.ID)
	})
	named := map[string]bool{}
	devices = slices.DeleteFunc(devices, func(d Device) bool {
		alias := len(d.Own) > 0
		for _, path := range d.Own {
			alias = alias && named[path.Host]
			named[path.Host] = true
		}
		return alias
	})
	slices.SortFunc(devices, func(a, b Device) int { return grant.CompareNumeric(a.ID, b.ID) })
	return devices
}
