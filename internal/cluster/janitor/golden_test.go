package janitor

import (
	"testing"

	"nomad-driver-elastic/internal/testkit/golden"
)

func TestReleasedLogbooksOpenWhole(t *testing.T) {
	golden.Each(t, func(t *testing.T, r golden.Release) {
		stored := r.Read("consul/janitor.json")
		book, usable := decodeLogbook(stored)
		if !usable {
			t.Fatal("the logbook counts as too new")
		}
		// An entry writes back the text that it was read from, which would hide a field that it did not understand.
		for name, entry := range book.Idle {
			entry.stored = ""
			book.Idle[name] = entry
		}
		golden.Whole(t, stored, book)
	})
}
