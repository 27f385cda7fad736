package device

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/host/devices"
	"nomad-driver-elastic/internal/nomadplugin"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// Fingerprint reports the devices at once, and again whenever they or their health change.
func (p *Plugin) Fingerprint(_ *emptypb.Empty, stream pb.DevicePlugin_FingerprintServer) error {
	found, period, err := p.configured()
	if err != nil {
		return err
	}
	var (
		sent      *pb.DeviceFingerprint
		published []devices.Node
		complaint string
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
		if err != nil && fmt.Sprint(err) != complaint {
			p.logger.Error("trouble while looking for devices", "error", err)
		}
		complaint = fmt.Sprint(err)
		p.logHealth(problems, entries)
		if current := fingerprint(entries); !proto.Equal(current, sent) {
			if err := stream.Send(current); err != nil {
				return err
			}
			sent = current
		}
		select {
		case <-stream.Context().Done():
			return nil
		case <-time.After(period):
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

func fingerprint(entries []entry) *pb.DeviceFingerprint {
	reply := &pb.DeviceFingerprint{}
	for _, members := range byGroup(entries) {
		name := members[0].Group
		group := &pb.DeviceGroup{Vendor: name.Vendor, DeviceType: name.Type, DeviceName: name.Model, Attributes: attributes(members)}
		for _, e := range members {
			instance := &pb.DeviceInstance{Id: e.ID, Healthy: e.Problem == "", HealthDescription: e.Problem}
			if e.PCIBusID != "" {
				instance.Locality = &pb.Locality{PciBusId: e.PCIBusID}
			}
			group.Devices = append(group.Devices, instance)
		}
		reply.Groups = append(reply.Groups, group)
	}
	return reply
}

// attributes describes a group, as Nomad has none for single devices. Memory is the smallest
// device's, so that a constraint holds whichever is picked.
func attributes(members []entry) map[string]*pb.Attribute {
	all := map[string]*pb.Attribute{}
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
