package device

import (
	"errors"
	"slices"
	"sync"

	"nomad-driver-elastic/internal/host/devices"
)

const notFound = "the device is no longer found"

// entry is a device that a source reported at some time.
type entry struct {
	Device
	source int
	// numbers are the device's own nodes when they were last there.
	numbers []devices.Node
}

// catalog joins the sources' devices, and remembers those that vanish.
type catalog struct {
	// sources are in order of precedence.
	sources []Source

	// refreshing is separate from mu so that a stuck vendor library holds up no reservation.
	refreshing sync.Mutex
	mu         sync.Mutex
	entries    []entry
}

// list returns a snapshot that nothing will change.
func (c *catalog) list() []entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries
}

// refresh asks the sources again. One that fails does not keep the others from being listed.
func (c *catalog) refresh() error {
	c.refreshing.Lock()
	defer c.refreshing.Unlock()
	entries := slices.Clone(c.list())
	for i := range entries {
		entries[i].Problem = notFound
	}
	var errs []error
	for index, source := range c.sources {
		devices, err := source.Discover()
		errs = append(errs, err)
		for _, found := range devices {
			entries = record(entries, entry{found, index, found.nodes()})
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = entries
	return errors.Join(errs...)
}

// record adds or updates a device. One that another source listed first stays with that source,
// even while it is gone, since a task may hold it under that name.
func record(entries []entry, found entry) []entry {
	found.Problem = found.fault()
	if i := slices.IndexFunc(entries, func(e entry) bool { return e.ID == found.ID }); i >= 0 {
		if entries[i].source == found.source {
			if len(found.numbers) == 0 {
				found.numbers = entries[i].numbers
			}
			entries[i] = found
		}
		return entries
	}
	for _, other := range entries {
		if other.source != found.source && slices.ContainsFunc(found.numbers, func(n devices.Node) bool {
			return slices.Contains(other.numbers, n)
		}) {
			return entries
		}
	}
	return append(entries, found)
}
