package device

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/nomadplugin"
)

// Fingerprint reports the devices at once, and again whenever they or their health change.
func (p *Plugin) Fingerprint(ctx context.Context, send func([]nomadplugin.DeviceGroup) error) error {
	found, period, err := p.configured()
	if err != nil {
		return err
	}
	var (
		sent      []nomadplugin.DeviceGroup
		published []devices.Node
		lastError string
		problems  = map[string]string{}
	)
	for {
		err := found.refresh()
		entries := found.list()
		// The driver must know of a device before Nomad hands it to anyone.
		if nodes := managedNodes(entries); !slices.Equal(nodes, published) {
			if failed := p.publish(nodes); failed != nil {
				err = errors.Join(err, fmt.Errorf("tasks can open devices that are not theirs: %w", failed))
			} else {
				published = nodes
			}
		}
		if err != nil && fmt.Sprint(err) != lastError {
			p.logger.Error("looking for devices", "error", err)
		}
		lastError = fmt.Sprint(err)
		p.logHealth(problems, entries)
		if current := fingerprint(entries); !reflect.DeepEqual(current, sent) {
			if err := send(current); err != nil {
				return err
			}
			sent = current
		}
		if !wake.Sleep(ctx, period) {
			return nil
		}
	}
}

func managedNodes(entries []entry) []devices.Node {
	var nodes []devices.Node
	for _, e := range entries {
		nodes = append(nodes, e.numbers...)
	}
	return nodes
}

func (p *Plugin) logHealth(problems map[string]string, entries []entry) {
	for _, e := range entries {
		switch e.Problem {
		case problems[e.ID]:
		case "":
			p.logger.Info("device recovered", "device", e.ID)
		default:
			p.logger.Warn("device is unhealthy", "device", e.ID, "reason", e.Problem)
		}
		problems[e.ID] = e.Problem
	}
}

// byGroup returns each group's devices in numeric order.
func byGroup(entries []entry) [][]entry {
	members := map[string][]entry{}
	for _, e := range entries {
		members[e.Group.String()] = append(members[e.Group.String()], e)
	}
	var groups [][]entry
	for _, name := range slices.Sorted(maps.Keys(members)) {
		slices.SortFunc(members[name], compareEntries)
		groups = append(groups, members[name])
	}
	return groups
}

// compareEntries goes by the nodes' names, which follow the hardware where IDs are random.
func compareEntries(a, b entry) int {
	return grant.CompareNumeric(a.sortKey(), b.sortKey())
}

func (e entry) sortKey() string {
	var key strings.Builder
	for _, path := range e.Own {
		key.WriteString(path.Host + " ")
	}
	return key.String() + e.ID
}

// fingerprint is never nil, so that a machine without devices also differs from nothing sent.
func fingerprint(entries []entry) []nomadplugin.DeviceGroup {
	groups := []nomadplugin.DeviceGroup{}
	for _, members := range byGroup(entries) {
		group := nomadplugin.DeviceGroup{
			Name: nomadplugin.DeviceName(members[0].Group), Attributes: attributes(members),
		}
		for _, e := range members {
			group.Devices = append(group.Devices, nomadplugin.Device{
				ID: e.ID, Problem: e.Problem, PCIBusID: e.PCIBusID,
			})
		}
		groups = append(groups, group)
	}
	return groups
}

// attributes describes a group, as Nomad has none for single devices. Memory is the smallest
// device's, so that a constraint holds whichever is picked.
func attributes(members []entry) map[string]nomadplugin.Attribute {
	all := map[string]nomadplugin.Attribute{}
	var (
		memory []int64
		buses  []string
	)
	for _, e := range members {
		maps.Copy(all, e.Attributes)
		if e.DriverVersion != "" {
			all["driver_version"] = nomadplugin.String(e.DriverVersion)
		}
		if e.MemoryMiB > 0 {
			memory = append(memory, e.MemoryMiB)
		}
		if e.PCIBusID != "" && !slices.Contains(buses, e.PCIBusID) {
			buses = append(buses, e.PCIBusID)
		}
	}
	if len(memory) > 0 {
		all["memory"] = nomadplugin.Int(slices.Min(memory), "MiB")
	}
	if len(buses) > 0 {
		all["pci_bus_ids"] = nomadplugin.String(strings.Join(buses, ","))
	}
	return all
}
