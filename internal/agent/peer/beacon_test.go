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

func watch(t *testing.T, member, address string) *Monitor {
	monitor := NewMonitor(lease, wake.New())
	monitor.Watch([]run.Contact{{Member: member, Beacon: address}})
	t.Cleanup(func() { monitor.Watch(nil) })
	return monitor
}

func await(t *testing.T, monitor *Monitor, member string, want rendezvous.Link) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for ; monitor.Links()[member] != want; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the link is %+v; want %+v", monitor.Links()[member], want)
		}
	}
}

func listen(t *testing.T, member string) *Beacon {
	beacon, err := Listen("127.0.0.1", member, lease)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(beacon.Close)
	return beacon
}

func TestADeadAgentIsClosed(t *testing.T) {
	beacon := listen(t, "a")
	monitor := watch(t, "a", beacon.Address())
	await(t, monitor, "a", rendezvous.Link{Heard: true})
	beacon.Close()
	await(t, monitor, "a", rendezvous.Link{Heard: true, Closed: true, Silent: true})
}

func TestABeaconSaysWhileItsMemberIsCutOff(t *testing.T) {
	beacon := listen(t, "a")
	monitor := watch(t, "a", beacon.Address())
	for _, cutOff := range []bool{false, true, false} {
		beacon.SetCutOff(cutOff)
		await(t, monitor, "a", rendezvous.Link{Heard: true, CutOff: cutOff})
	}
}

func TestAnotherMemberOnThePortIsNotHeard(t *testing.T) {
	await(t, watch(t, "a", listen(t, "b").Address()), "a", rendezvous.Link{Closed: true, Silent: true})
}

func TestAFrozenAgentIsSilentUntilItWakes(t *testing.T) {
	// The kernel goes on completing connections for a frozen process.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	beacon := &Beacon{listener: listener, pace: lease / beatsPerLease, conns: map[net.Conn]bool{}}
	beacon.hello = binary.BigEndian.AppendUint32(greeting("a"), uint32(beacon.pace.Milliseconds()))
	t.Cleanup(beacon.Close)
	monitor := watch(t, "a", listener.Addr().String())
	await(t, monitor, "a", rendezvous.Link{Silent: true})
	go beacon.accept()
	await(t, monitor, "a", rendezvous.Link{Heard: true})
}
