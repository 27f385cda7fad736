package device

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"nomad-driver-elastic/internal/core/grant"
	"nomad-driver-elastic/internal/nomadplugin"
)

// Reserve says what a task needs in order to use the devices that Nomad picked for it.
func (p *Plugin) Reserve(ids []string) (nomadplugin.Reservation, error) {
	devices, _, err := p.configured()
	if err != nil {
		return nomadplugin.Reservation{}, err
	}
	chosen, err := choose(devices.list(), ids)
	if err != nil {
		return nomadplugin.Reservation{}, err
	}
	var reservation nomadplugin.Reservation
	var files grant.Files
	seen := map[any]bool{}
	for _, e := range chosen {
		for _, path := range slices.Concat(e.Own, e.Shared) {
			if !seen[path] {
				reservation.Nodes = append(reservation.Nodes,
					nomadplugin.DeviceNode{HostPath: path.Host, TaskPath: path.Task, Permissions: path.Permissions})
				readOnly := reservation.Nodes[len(reservation.Nodes)-1].ReadOnly()
				files.Nodes = append(files.Nodes, grant.File{Host: path.Host, Task: path.Task, ReadOnly: readOnly})
			}
			seen[path] = true
		}
		for _, mount := range e.Mounts {
			if !seen[mount] {
				reservation.Mounts = append(reservation.Mounts,
					nomadplugin.Mount{HostPath: mount.Host, TaskPath: mount.Task, ReadOnly: mount.ReadOnly})
				files.Mounts = append(files.Mounts, grant.File(mount))
			}
			seen[mount] = true
		}
	}
	reservation.Env = environment(chosen, files)
	return reservation, nil
}

// choose checks the devices again, as Nomad picked them from an older fingerprint.
func choose(entries []entry, ids []string) ([]entry, error) {
	if len(ids) == 0 {
		return nil, errors.New("no device was asked for")
	}
	var (
		chosen []entry
		errs   []error
	)
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		i := slices.IndexFunc(entries, func(e entry) bool { return e.ID == id })
		if i < 0 {
			errs = append(errs, fmt.Errorf("device %q is unknown", id))
		} else if fault := entries[i].fault(); fault != "" {
			errs = append(errs, fmt.Errorf("device %q is unhealthy: %s", id, fault))
		} else {
			chosen = append(chosen, entries[i])
		}
	}
	slices.SortFunc(chosen, compareEntries)
	return chosen, errors.Join(errs...)
}

// environment sets the vendor's variable as well as the driver's, so that other drivers can use the devices.
func environment(chosen []entry, files grant.Files) map[string]string {
	first := chosen[0]
	granted := grant.Reservation{
		Devices:  grant.Devices{Vendor: first.Group.Vendor, Type: first.Group.Type, VisibleEnv: first.VisibleEnv, MIG: first.MIG},
		Renumber: first.Renumber, Files: files,
	}
	env := map[string]string{}
	for i, e := range chosen {
		maps.Copy(env, e.Env)
		if first.Renumber {
			e.Visible = strconv.Itoa(i)
		}
		granted.IDs = append(granted.IDs, e.Visible)
	}
	visible := strings.Join(granted.IDs, ",")
	if first.VisibleEnv != "" {
		env[first.VisibleEnv] = visible
	}
	if isNVIDIAGPU(first.Group) && hasUUID(first.Device) {
		env[grant.NVIDIAVisibleEnv] = visible
	}
	name, value := granted.Variable(first.ID)
	env[name] = value
	return env
}
