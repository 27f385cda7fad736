package device

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
)

// Reading every process's open files is too costly for each of Nomad's one-second samples.
const openersMaxAge = 5 * time.Second

var pciAddress = regexp.MustCompile(`[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]`)

// kernel tells what /sys and /proc know of a device for which there is no vendor library.
type kernel struct {
	sysDir string

	mu      sync.Mutex
	openers map[string][]int
	read    time.Time
}

// deviceDir returns the folder in /sys of the hardware behind a device, or nothing.
func (k *kernel) deviceDir(d Device) string {
	for _, node := range d.nodes() {
		kind := "char"
		if node.Block {
			kind = "block"
		}
		link := fmt.Sprintf("%s/dev/%s/%d:%d/device", k.sysDir, kind, node.Major, node.Minor)
		if dir, err := filepath.EvalSymlinks(link); err == nil {
			return dir
		}
	}
	return ""
}

// complete fills in what the config left out.
func (k *kernel) complete(d *Device) {
	dir := k.deviceDir(*d)
	if dir == "" {
		return
	}
	// The path runs through each bridge on the way, and ends at the card.
	if addresses := pciAddress.FindAllString(dir, -1); len(addresses) > 0 {
		d.PCIBusID = addresses[len(addresses)-1]
	}
	d.DriverVersion = cmp.Or(d.DriverVersion, readText(dir, "driver/module/version"))
	total, _ := readNumber(dir, "mem_info_vram_total")
	d.MemoryMiB = cmp.Or(d.MemoryMiB, int64(total>>20))
}

// Stats leaves out what the device's kernel driver does not report. The files are amdgpu's.
func (k *kernel) Stats(d Device) []Stat {
	var stats []Stat
	if dir := k.deviceDir(d); dir != "" {
		used, hasUsed := readNumber(dir, "mem_info_vram_used")
		if total, hasTotal := readNumber(dir, "mem_info_vram_total"); hasUsed && hasTotal {
			stats = append(stats, MemoryStat(used, total))
		}
		if busy, ok := readNumber(dir, "gpu_busy_percent"); ok {
			stats = append(stats, Stat{Name: "Utilization", Unit: "%", Value: int64(busy)})
		}
	}
	return append(stats, Stat{Name: "Opened by", Unit: "processes", Value: k.countOpeners(d)})
}

func (k *kernel) countOpeners(d Device) int64 {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.read) > openersMaxAge {
		k.openers, k.read = readOpeners(), time.Now()
	}
	pids := map[int]bool{}
	for _, path := range d.Own {
		if target, err := filepath.EvalSymlinks(path.Host); err == nil {
			for _, pid := range k.openers[target] {
				pids[pid] = true
			}
		}
	}
	return int64(len(pids))
}

// readOpeners maps each open file to the processes that hold it. It only reads links, as a stat
// could hang on a dead network mount.
func readOpeners() map[string][]int {
	openers := map[string][]int{}
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		targets, _ := process.FileDescriptorTargets() // It may have ended, or be another user's.
		for _, target := range targets {
			if filepath.IsAbs(target) {
				openers[target] = append(openers[target], process.PID)
			}
		}
	}
	return openers
}

func readText(dir, name string) string {
	data, _ := os.ReadFile(filepath.Join(dir, name)) // Most drivers have no such file.
	return strings.TrimSpace(string(data))
}

func readNumber(dir, name string) (uint64, bool) {
	number, err := strconv.ParseUint(readText(dir, name), 10, 64)
	return number, err == nil
}
