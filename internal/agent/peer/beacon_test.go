package peer

import (
	"encoding/binary"
	"net"
	"testing"
	"time"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

const lease = 600 * time.Millisecond

func listenTo(t *testing.T, member, address string) *Ear {
	ear := NewEar(lease, wake.New())
	ear.Listen([]run.Contact{{Member: member, Beacon: address}})
	t.Cleanup(func() { ear.Listen(nil) })
	return ear
}

func await(t *testing.T, ear *Ear, member string, want rendezvous.Link) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ear.Links()[member] != want; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the link is %+v; want %+v", ear.Links()[member], want)
		}
	}
}

func light(t *testing.T, member string) *Beacon {
	beacon, err := Light("127.0.0.1", member, lease)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(beacon.Close)
	return beacon
}

func TestADeadAgentIsClosed(t *testing.T) {
	beacon := light(t, "a")
	ear := listenTo(t, "a", beacon.Address())
	await(t, ear, "a", rendezvous.Link{Heard: true})
	beacon.Close()
	await(t, ear, "a", rendezvous.Link{Heard: true, Closed: true, Silent: true})
}

func TestABeaconTellsWhileItsMemberIsCutOff(t *testing.T) {
	beacon := light(t, "a")
	ear := listenTo(t, "a", beacon.Address())
	for _, cutOff := range []bool{false, true, false} {
		beacon.SetCutOff(cutOff)
		await(t, ear, "a", rendezvous.Link{Heard: true, CutOff: cutOff})
	}
}

func TestAnotherMemberOnThePortIsNotHeard(t *testing.T) {
	await(t, listenTo(t, "a", light(t, "b").Address()), "a", rendezvous.Link{Closed: true, Silent: true})
}

func TestAFrozenAgentIsSilentUntilItWakes(t *testing.T) {
	// The kernel goes on completing connections for a frozen process.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	beacon := &Beacon{listener: listener, pace: lease / beatsPerLease, listeners: map[net.Conn]bool{}}
	beacon.hello = binary.BigEndian.AppendUint32(greeting("a"), uint32(beacon.pace.Milliseconds()))
	t.Cleanup(beacon.Close)
	ear := listenTo(t, "a", listener.Addr().String())
	await(t, ear, "a", rendezvous.Link{Silent: true})
	go beacon.accept()
	await(t, ear, "a", rendezvous.Link{Heard: true})
}
