package ports

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/core/run"
)

func reserve(t *testing.T, r *Reserver) run.Ports {
	t.Helper()
	t.Cleanup(r.Close)
	reserved, err := r.Reserve()
	if err != nil {
		t.Fatal(err)
	}
	return reserved
}

func listen(port int) (net.Listener, error) { return net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)) }

func TestPortsAreHeldUntilHandedOver(t *testing.T) {
	r := NewReserver(2, nil)
	first := reserve(t, r)
	if _, err := listen(first.Lead); err == nil {
		t.Fatal("a reserved port could be bound")
	}
	if _, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", first.Lead)); err == nil {
		t.Fatal("a reserved port accepts connections")
	}
	r.HandOver()
	if _, err := NewReserver(0, []int{first.Lead}).Reserve(); err == nil || !strings.Contains(err.Error(), "mapped ports") {
		t.Fatalf("another member took a port that a worker has yet to bind: %v", err)
	}
	squatter, err := listen(first.Own[1])
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = squatter.Close() }()
	if next := reserve(t, r); next.Lead == first.Lead || next.Own[0] != first.Own[0] || next.Own[1] == first.Own[1] {
		t.Errorf("%+v came after %+v", next, first)
	}
}

func TestMappedLeadPortsTakeTurns(t *testing.T) {
	finder := NewReserver(3, nil)
	mapped := reserve(t, finder).Own
	finder.Close()
	r := NewReserver(1, mapped)
	last := reserve(t, r)
	for range 5 {
		next := reserve(t, r)
		if next.Lead == last.Lead || next.Lead == next.Own[0] || next.Own[0] != last.Own[0] || !slices.Contains(mapped, next.Lead) {
			t.Fatalf("%+v came after %+v, of %v", next, last, mapped)
		}
		last = next
	}
}

func TestCandidatesAvoidOutgoingConnections(t *testing.T) {
	for outgoing, first := range map[[2]int]int{{32768, 60999}: 61000, {15000, 65000}: 10000, {1024, 65535}: 61000} {
		if got := hostCandidates(outgoing[0], outgoing[1]); got[0] != first {
			t.Errorf("beside %v the ports begin at %d", outgoing, got[0])
		}
	}
}
