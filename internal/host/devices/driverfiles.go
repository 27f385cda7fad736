package devices

import (
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tags.cncf.io/container-device-interface/pkg/cdi"

	"nomad-driver-elastic/internal/core/grant"
)

// DefaultCDIDirs are where the tools that write CDI specs put them.
var DefaultCDIDirs = []string{"/etc/cdi", "/var/run/cdi"}

// DriverFiles is what an image needs of the host in order to use a kind of device.
type DriverFiles struct {
	Mounts []grant.File
	// Links holds each symbolic link's target, by the link's path.
	Links map[string]string
	// LibraryDirs belong in the loader's cache.
	LibraryDirs []string
}

// CDIVendor returns a vendor's name in a jobspec: "amd" for "amd.com".
func CDIVendor(domain string) string {
	labels := strings.Split(domain, ".")
	return labels[max(len(labels)-2, 0)]
}

// FindDriverFiles reads the CDI specs for a task's kind of device. It does what the hooks in them
// would, as those are programs for root to run in the image. It reports false if there is no spec.
func FindDriverFiles(dirs []string, d grant.Devices) (files DriverFiles, found bool, err error) {
	specs, err := cdi.NewCache(cdi.WithSpecDirs(dirs...), cdi.WithAutoRefresh(false))
	if err != nil {
		return files, false, err
	}
	files.Links = map[string]string{}
	for _, vendor := range specs.ListVendors() {
		for _, spec := range specs.GetVendorSpecs(vendor) {
			if CDIVendor(vendor) != d.Vendor || spec.GetClass() != d.Type {
				continue
			}
			found = true
			for _, mount := range spec.ContainerEdits.Mounts {
				// A daemon's socket is there only while the daemon runs.
				if info, err := os.Stat(mount.HostPath); err == nil || !strings.HasPrefix(mount.HostPath, "/run/") {
					files.addMount(mount.HostPath, mount.ContainerPath, info != nil && info.Mode().IsRegular())
				}
			}
			for _, hook := range spec.ContainerEdits.Hooks {
				files.addHook(hook.Args)
			}
		}
	}
	return files, found, nil
}

// addMount also makes a library's link under its soname, such as libcuda.so.1, which ldconfig would.
func (f *DriverFiles) addMount(host, task string, regular bool) {
	if slices.ContainsFunc(f.Mounts, func(mount grant.File) bool { return mount.Task == task }) {
		return
	}
	f.Mounts = append(f.Mounts, grant.File{Host: host, Task: task, ReadOnly: true})
	if !regular {
		return
	}
	library, err := elf.Open(host)
	if err != nil {
		return
	}
	defer func() { _ = library.Close() }()
	if names, _ := library.DynString(elf.DT_SONAME); len(names) > 0 {
		dir, file := filepath.Split(task)
		f.addLibraryDir(dir)
		if names[0] != file {
			f.Links[filepath.Join(dir, names[0])] = file
		}
	}
}

func (f *DriverFiles) addLibraryDir(dir string) {
	if dir = filepath.Clean(dir); !slices.Contains(f.LibraryDirs, dir) {
		f.LibraryDirs = append(f.LibraryDirs, dir)
	}
}

// addHook knows the arguments of nvidia-cdi-hook, and of nvidia-ctk before it.
func (f *DriverFiles) addHook(args []string) {
	for i := 1; i < len(args); i++ {
		switch {
		case args[i-1] == "--link" && slices.Contains(args, "create-symlinks"):
			if target, link, ok := strings.Cut(args[i], "::"); ok {
				f.Links[link] = target
			}
		case args[i-1] == "--folder" && slices.Contains(args, "update-ldcache"):
			f.addLibraryDir(args[i])
		}
	}
}
