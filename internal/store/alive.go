package store

import (
	"slices"

	"nomad-driver-elastic/internal/rendezvous"
)

// Alive reports whether a member's session holds any of the keys in a full snapshot.
func Alive(keys *rendezvous.Snapshot) bool {
	return keys.Held || slices.ContainsFunc(keys.Members, func(entry rendezvous.Entry) bool { return entry.Held })
}
