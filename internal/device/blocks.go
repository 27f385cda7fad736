package device

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/host/devices"
)

// blockSource finds the devices that the config's device blocks describe.
type blockSource struct {
	*kernel
	blocks []Block
}

// Discover marks a device that is claimed twice as unhealthy, and returns that as an error too.
func (s blockSource) Discover() ([]Device, error) {
	type claim struct {
		index       int
		block, path string
	}
	var (
		all    []Device
		errs   []error
		byNode = map[devices.Node]claim{}
		byID   = map[string]claim{}
	)
	for _, block := range s.blocks {
		shared := expand(block.Shared, true)
		for _, path := range expand(block.Paths, false) {
			if slices.Contains(shared, path) {
				continue
			}
			found := s.describe(block, path, shared)
			node, notNode := devices.StatNode(path)
			first, taken := byNode[node]
			clash := "which are one device"
			if notNode != nil || !taken {
				first, taken = byID[found.ID]
				clash = "which have one name"
			}
			if taken {
				err := fmt.Errorf("%s claims %s and %s claims %s, %s", first.block, first.path, block.name, path, clash)
				all[first.index].Problem = err.Error()
				errs = append(errs, err)
				continue
			}
			byID[found.ID] = claim{len(all), block.name, path}
			if notNode == nil {
				byNode[node] = byID[found.ID]
			}
			all = append(all, found)
		}
	}
	return all, errors.Join(errs...)
}

func (s blockSource) describe(block Block, path string, shared []string) Device {
	name := filepath.Base(path)
	number := name[len(strings.TrimRight(name, "0123456789")):]
	found := Device{
		Group:         block.group(),
		ID:            name,
		Visible:       cmp.Or(number, name),
		VisibleEnv:    block.VisibleEnv,
		Renumber:      block.Renumber,
		Own:           []Path{HostPath(path)},
		MemoryMiB:     block.memoryMiB,
		DriverVersion: block.DriverVersion,
	}
	for _, path := range shared {
		found.Shared = append(found.Shared, HostPath(path))
	}
	for _, path := range block.Mounts {
		found.Mounts = append(found.Mounts, Mount{Host: path, Task: path, ReadOnly: true})
	}
	s.complete(&found)
	return found
}

// expand returns the files that match, in numeric order. With keepMissing, a plain path is
// kept even if nothing is there, so that its absence shows as a fault.
func expand(patterns []string, keepMissing bool) []string {
	var paths []string
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern) // ParseConfig checked the pattern.
		if len(matches) == 0 && keepMissing && !strings.ContainsAny(pattern, "*?[") {
			matches = []string{pattern}
		}
		for _, match := range matches {
			if info, err := os.Stat(match); err != nil || !info.IsDir() {
				paths = append(paths, filepath.Clean(match))
			}
		}
	}
	slices.SortFunc(paths, grant.CompareNumeric)
	return slices.Compact(paths)
}
