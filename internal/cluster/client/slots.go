package client

import (
	"errors"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"
)

// A slot is the right to one connection. Nomad allows 100 from one address and Consul 200, so a node's
// driver and agents share a fixed number. Each slot is a locked byte of one file, which needs no
// process to be in charge, and is free again when its holder dies.
//
// Releases share the file, so the ranges must stay as they are.
type slotRange struct{ first, count int64 }

// quota is a node's slots for one of the two programs.
type quota struct {
	// watches wait for a change, one for each member. Kept connections stay open between requests.
	// Brief ones last for one request, so there is soon one free.
	watches, kept, brief slotRange
	// keptEach is how many kept connections one process may have.
	keptEach int
}

var (
	// Most are brief: they carry a crowded node's heartbeats, which a busy Consul is slow to answer.
	consulQuota = quota{watches: slotRange{0, 104}, kept: slotRange{200, 24}, brief: slotRange{300, 52}, keptEach: 3}
	nomadQuota  = quota{watches: slotRange{400, 16}, kept: slotRange{500, 8}, brief: slotRange{600, 8}, keptEach: 1}
)

// slotFile is the path of the file. Without one, there is no limit.
type slotFile string

// claim takes a free slot of a range, if there is one.
func (path slotFile) claim(among slotRange) (release func(), ok bool) {
	file, err := os.OpenFile(string(path), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		// Being unable to count is no reason to cut a member off.
		return func() {}, true
	}
	release = func() { _ = file.Close() }
	// The first slots are the likeliest to be taken, and each try is a system call.
	start := rand.Int64N(among.count)
	for offset := range among.count {
		lock := unix.Flock_t{Type: unix.F_WRLCK, Start: among.first + (start+offset)%among.count, Len: 1}
		if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock); !errors.Is(err, unix.EAGAIN) {
			return release, true
		}
	}
	release()
	return nil, false
}
