package store

import (
	"slices"

	"nomad-driver-elastic/internal/core/run"
)

// Alive reports whether a member's session holds any of the keys in a full snapshot.
func Alive(keys *run.Snapshot) bool {
	return keys.Held || slices.ContainsFunc(keys.Members, func(entry run.Entry) bool { return entry.Held })
}
