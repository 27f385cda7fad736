package store

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/run"
)

// RealConsul is set by TestMain, from outside the package because devcluster imports it.
var RealConsul func(testing.TB) *consul.Client

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newJob returns a job with no keys, in real Consul.
func newJob(t *testing.T) *Job {
	return Open(RealConsul(t), DefaultPrefix, JobID{"default", rand.Text()})
}

// reopen returns the same job as another member sees it, with nothing cached.
func reopen(j *Job) *Job { return Open(j.client, j.prefix, j.id) }

func readAll(t *testing.T, j *Job) *run.Snapshot {
	t.Helper()
	snapshot, _, err := j.ReadAll(t.Context(), 0)
	check(t, err)
	return snapshot
}

// join publishes a member once. Its lease outlasts the test.
func join(t *testing.T, j *Job, profile run.Profile) *Presence {
	t.Helper()
	presence := j.NewPresence(profile, wake.New())
	check(t, presence.publish(t.Context()))
	return presence
}

// profileOf returns a member with names as long as real ones.
func profileOf(i int) run.Profile {
	alloc := fmt.Sprintf("%08x-5d1e-4c0b-9a7f-3e2b8c6d4f10", uint32(i+1)*2654435761)
	profile := run.Profile{
		ID: alloc[:8] + "-k3xq7a", Alloc: alloc, AllocIndex: i, Group: "workers", Task: "train", Role: "trainer",
		Node: fmt.Sprintf("gpu-node-%04d.rack-17.training.internal", i), Address: "127.100.100.100", Beacon: "127.100.100.100:40000",
		Workers: 8, DeviceType: "gpu", Job: run.JobRef{CreateIndex: 10, Version: 2},
		Policy: run.Policy{Step: 1, MaxRestarts: 3, Lease: time.Hour, JoinTimeout: 10 * time.Minute},
	}
	for device := range profile.Workers {
		profile.Devices = append(profile.Devices, fmt.Sprintf("GPU-%s%d", alloc[:35], device))
	}
	return profile
}

func seatOf(i int) run.Seat {
	p := profileOf(i)
	seat := run.Seat{
		Member: p.ID, Alloc: p.Alloc, Node: p.Node, Role: p.Role, Address: p.Address, Beacon: p.Beacon, Workers: p.Workers, DeviceType: p.DeviceType,
	}
	for worker := range p.Workers {
		seat.Ports = append(seat.Ports, 41000+worker)
	}
	return seat
}

// runOf returns a running generation of members from first on.
func runOf(number uint64, first, members int) *run.Run {
	record := &run.Run{ID: "run", Phase: run.Running, Generation: run.Generation{Number: number}}
	for i := range members {
		record.Generation.Seats = append(record.Generation.Seats, seatOf(first+i))
	}
	return record
}
