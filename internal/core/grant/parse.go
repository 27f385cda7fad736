package grant

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"nomad-driver-elastic/internal/base/format"
)

// EnvPrefix starts the name of each variable in which nomad-device-elastic describes a reservation.
const EnvPrefix = "ELASTIC_DEVICE_GRANT_"

const reservationFormat = 1

// Reservation is what nomad-device-elastic tells the driver about one device request.
type Reservation struct {
	Devices
	// Renumber is for a runtime that counts from 0 over the devices that it can open.
	Renumber bool `json:"renumber,omitempty"`
	Files
}

// Files repeats the nodes and mounts of a reservation. After a restart, a Nomad client remembers
// only its variables.
type Files struct {
	Nodes  []File `json:"nodes,omitempty"`
	Mounts []File `json:"mounts,omitempty"`
}

// File is a path of the host, and where the task has it.
type File struct {
	Host     string `json:"host"`
	Task     string `json:"task"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

type storedReservation struct {
	Format int `json:"format"`
	Reservation
}

// Variable returns r as an environment variable. Nomad merges the variables of all of a task's
// requests, so the name comes from the ID of one of the devices.
func (r Reservation) Variable(deviceID string) (name, value string) {
	data, _ := json.Marshal(storedReservation{reservationFormat, r}) // Strings and bools always encode.
	sum := sha256.Sum256([]byte(deviceID))
	return fmt.Sprintf("%s%X", EnvPrefix, sum[:6]), string(data)
}

func reservations(deviceEnv map[string]string) (all []Reservation, err error) {
	for _, name := range slices.Sorted(maps.Keys(deviceEnv)) {
		if !strings.HasPrefix(name, EnvPrefix) {
			continue
		}
		r, err := parseReservation(deviceEnv[name])
		if err != nil {
			return nil, fmt.Errorf("the device plugin set %s=%q: %w", name, deviceEnv[name], err)
		}
		all = append(all, r)
	}
	return all, nil
}

// ParseFiles is Parse for the files of all the task's devices, accelerators or not.
func ParseFiles(deviceEnv map[string]string) (files Files, err error) {
	all, err := reservations(deviceEnv)
	for _, r := range all {
		files.Nodes, files.Mounts = append(files.Nodes, r.Nodes...), append(files.Mounts, r.Mounts...)
	}
	return files, err
}

// Parse reads the variables that device plugins set. It must not be given the task's own
// environment, which the jobspec controls.
func Parse(deviceEnv map[string]string) (Devices, error) {
	all, err := reservations(deviceEnv)
	if err != nil {
		return Devices{}, err
	}
	if !slices.ContainsFunc(all, func(r Reservation) bool { return r.Vendor == VendorNVIDIA }) {
		gpus, err := parseNVIDIA(deviceEnv[NVIDIAVisibleEnv])
		if err != nil {
			return Devices{}, fmt.Errorf("the device plugin set %s=%q: %w", NVIDIAVisibleEnv, deviceEnv[NVIDIAVisibleEnv], err)
		}
		if len(gpus.IDs) > 0 {
			all = append(all, Reservation{Devices: gpus})
		}
	}
	return merge(accelerators(all))
}

func parseReservation(text string) (Reservation, error) {
	var stored storedReservation
	err := format.Decode([]byte(text), &stored, reservationFormat)
	if errors.Is(err, format.ErrNewer) {
		return Reservation{}, fmt.Errorf("%w; install both plugins from one release", err)
	}
	if err != nil {
		return Reservation{}, err
	}
	if stored.Type == "" || len(stored.IDs) == 0 {
		return Reservation{}, errors.New("it names no device")
	}
	return stored.Reservation, nil
}

// parseNVIDIA reads the list of UUIDs that is all that nomad-device-nvidia hands over.
func parseNVIDIA(list string) (Devices, error) {
	switch strings.TrimSpace(list) {
	case "", "void", "none":
		return Devices{}, nil
	}
	gpus := Devices{Vendor: VendorNVIDIA, Type: TypeGPU, VisibleEnv: CUDAVisibleEnv}
	for id := range strings.SplitSeq(list, ",") {
		id = strings.TrimSpace(id)
		if !strings.HasPrefix(id, "GPU-") && !IsMIG(id) {
			return Devices{}, fmt.Errorf("%q is not the UUID of a GPU or a MIG slice", id)
		}
		gpus.MIG = gpus.MIG || IsMIG(id)
		gpus.IDs = append(gpus.IDs, id)
	}
	return gpus, nil
}

// IsMIG reports whether an NVIDIA UUID names a slice of a GPU.
func IsMIG(uuid string) bool { return strings.HasPrefix(uuid, "MIG-") }

// accelerators drops what a task holds beside its accelerators, such as network cards.
func accelerators(all []Reservation) []Reservation {
	kept := slices.DeleteFunc(slices.Clone(all), func(r Reservation) bool {
		return r.VisibleEnv == "" && r.Type != TypeGPU
	})
	if len(kept) == 0 {
		return all
	}
	return kept
}

func merge(all []Reservation) (Devices, error) {
	if len(all) == 0 {
		return Devices{}, nil
	}
	first := all[0]
	merged := Devices{Vendor: first.Vendor, Type: first.Type, VisibleEnv: first.VisibleEnv}
	for _, r := range all {
		if r.Vendor != first.Vendor || r.Type != first.Type || r.VisibleEnv != first.VisibleEnv {
			return Devices{}, fmt.Errorf("the task has both %s/%s and %s/%s devices; one task can use one kind of accelerator",
				first.Vendor, first.Type, r.Vendor, r.Type)
		}
		merged.IDs = append(merged.IDs, r.IDs...)
		merged.MIG = merged.MIG || r.MIG
	}
	if len(all) > 1 {
		slices.SortFunc(merged.IDs, CompareNumeric)
	}
	if first.Renumber {
		for i := range merged.IDs {
			merged.IDs[i] = strconv.Itoa(i)
		}
	}
	return merged, nil
}

// CompareNumeric orders names by the value of the numbers in them, so that davinci2 is before davinci10.
func CompareNumeric(a, b string) int {
	restA, restB := a, b
	for restA != "" && restB != "" {
		var partA, partB string
		partA, restA = nextPart(restA)
		partB, restB = nextPart(restB)
		if isDigit(partA[0]) && isDigit(partB[0]) {
			partA, partB = strings.TrimLeft(partA, "0"), strings.TrimLeft(partB, "0")
			if order := cmp.Compare(len(partA), len(partB)); order != 0 {
				return order
			}
		}
		if order := cmp.Compare(partA, partB); order != 0 {
			return order
		}
	}
	return cmp.Or(cmp.Compare(restA, restB), cmp.Compare(a, b))
}

// nextPart splits off a whole number, or else one byte.
func nextPart(s string) (part, rest string) {
	end := 1
	for isDigit(s[0]) && end < len(s) && isDigit(s[end]) {
		end++
	}
	return s[:end], s[end:]
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
