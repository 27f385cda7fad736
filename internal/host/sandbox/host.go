package sandbox

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// cgroupRoot is the only place where Nomad looks for cgroups.
const cgroupRoot = "/sys/fs/cgroup"

// A host is what this node lets this process enforce.
type host struct {
	root    string
	unified bool
	// controllers holds the usable ones. On v2 the device filter counts as one.
	controllers []string
}

var canMount = sync.OnceValue(func() bool { return isRoot() && probeMounts() == nil })

var canFilterDevices = sync.OnceValue(func() bool {
	filter, err := loadDeviceFilter(nil)
	if err == nil {
		closeQuietly(filter)
	}
	return err == nil
})

// thisHost looks afresh, because Nomad enables controllers after it has loaded its plugins.
func thisHost() host {
	h := host{root: cgroupRoot}
	if !isRoot() {
		return h
	}
	h.unified = isWritableFilesystem(h.root, unix.CGROUP2_SUPER_MAGIC) && canCloneIntoCgroup()
	if h.unified {
		enabled, _ := os.ReadFile(filepath.Join(h.root, "cgroup.subtree_control")) // unreadable means none
		h.controllers = strings.Fields(string(enabled))
		if canFilterDevices() {
			h.controllers = append(h.controllers, devicesController)
		}
		return h
	}
	for _, controller := range []string{memoryController, cpuController, cpuacctController, cpusetController, devicesController} {
		if isWritableFilesystem(filepath.Join(h.root, controller), unix.CGROUP_SUPER_MAGIC) {
			h.controllers = append(h.controllers, controller)
		}
	}
	return h
}

func (h host) has(controller string) bool { return slices.Contains(h.controllers, controller) }

func isWritableFilesystem(dir string, magic int64) bool {
	var fs unix.Statfs_t
	return unix.Statfs(dir, &fs) == nil && fs.Type == magic && unix.Access(dir, unix.W_OK) == nil
}

// canCloneIntoCgroup asks clone3 for a child in a cgroup that is not open. Linux
// 5.7 and later, with no seccomp filter in the way, refuse it for that reason.
func canCloneIntoCgroup() bool {
	const flags, cgroup = 0, 10
	arguments := [11]uint64{flags: unix.CLONE_INTO_CGROUP, cgroup: math.MaxInt32}
	_, _, errno := unix.RawSyscall(unix.SYS_CLONE3, uintptr(unsafe.Pointer(&arguments)), unsafe.Sizeof(arguments), 0)
	return errno == unix.EBADF
}

// CgroupPlan is where a task's control groups go on this node, and what they can enforce.
type CgroupPlan struct {
	Cgroups Cgroups
	// Controllers are the usable ones, such as "memory". On v2 the device filter counts as "devices".
	Controllers []string
}

// FiltersDevices reports whether a task can be kept from opening a device.
func (plan CgroupPlan) FiltersDevices() bool {
	return slices.Contains(plan.Controllers, devicesController)
}

// PlanCgroups looks at the node's cgroups for the spec with an ID. nomadCgroup is the one that
// Nomad made for the task's cores; it need not exist.
func PlanCgroups(id, nomadCgroup string, reservesCores bool) CgroupPlan {
	return thisHost().plan(id, nomadCgroup, reservesCores)
}

func (h host) plan(id, nomadCgroup string, reservesCores bool) CgroupPlan {
	plan, name := CgroupPlan{Controllers: h.controllers}, markerOf(id).cgroupName()
	switch {
	case !h.unified:
		plan.Cgroups = h.planV1(name, nomadCgroup, reservesCores)
	case isBelow(h.root, nomadCgroup) && isDir(nomadCgroup):
		plan.Cgroups = Cgroups{Scope: nomadCgroup, NomadOwned: nomadCgroup}
	default:
		plan.Cgroups = Cgroups{Scope: filepath.Join(h.root, name+".scope")}
	}
	return plan
}

// UseCgroups follows a plan, and drops the limits that it cannot enforce, which Probe reports. It does no I/O.
func (spec *Spec) UseCgroups(plan CgroupPlan) {
	spec.Cgroups = plan.Cgroups
	if !slices.Contains(plan.Controllers, memoryController) {
		spec.Limits.MemoryBytes, spec.Limits.ReservedMemoryBytes = 0, 0
	}
	if !slices.Contains(plan.Controllers, cpuController) {
		spec.Limits.CPUShares, spec.Limits.CPUQuotaMicros = 0, 0
	}
	if !slices.Contains(plan.Controllers, cpusetController) {
		spec.Limits.Cores = ""
	}
	if !plan.FiltersDevices() {
		spec.DeniedDevices = nil
	}
}

func (h host) planV1(name, nomadCpuset string, reservesCores bool) Cgroups {
	if len(h.controllers) == 0 {
		return Cgroups{}
	}
	plan := Cgroups{Controllers: map[string]string{}}
	// Nomad's path is <cpuset hierarchy>/<cgroup_parent>/share, or .../reserve/<task>.
	var nomadParent string
	if cpusets := filepath.Join(h.root, cpusetController); isBelow(cpusets, nomadCpuset) && isDir(nomadCpuset) {
		plan.NomadOwned = nomadCpuset
		nomadParent = filepath.Dir(strings.TrimPrefix(nomadCpuset, cpusets))
		nomadParent = strings.TrimSuffix(nomadParent, "/reserve")
	}
	for _, controller := range h.controllers {
		hierarchy := filepath.Join(h.root, controller)
		if parent := filepath.Join(hierarchy, nomadParent); isDir(parent) {
			hierarchy = parent
		}
		switch {
		case controller == cpusetController && plan.NomadOwned != "":
			// Nomad shrinks its shared set whenever another task reserves cores.
			plan.Controllers[controller] = plan.NomadOwned
		case controller != cpusetController || reservesCores:
			plan.Controllers[controller] = filepath.Join(hierarchy, name)
		}
	}
	return plan
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isBelow(dir, path string) bool {
	return dir != "" && strings.HasPrefix(filepath.Clean(path), filepath.Clean(dir)+"/")
}
