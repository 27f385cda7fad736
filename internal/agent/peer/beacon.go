// Package peer lets members hear each other directly. Consul alone takes too long to notice a
// dead machine, and cannot tell a dead member from a restart of its own.
//
// A beacon sends a greeting with the member's id, then its pace in milliseconds as four bytes,
// then one byte at that pace: '!' while the member cannot use Consul, and any other if it can. It
// reads nothing. What must stay among the members goes through a [Channel] instead.
package peer

import (
	"encoding/binary"
	"errors"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

const (
	beatsPerLease = 6
	// A member is silent after missedBeats, which is half a lease.
	missedBeats = 3

	plainBeat  = '.'
	cutOffBeat = '!'
)

func greeting(member string) []byte { return []byte("elastic/1 " + member + "\n") }

// Beacon shows that a member's agent is alive.
type Beacon struct {
	listener net.Listener
	address  string
	hello    []byte
	pace     time.Duration
	cutOff   atomic.Bool

	mu     sync.Mutex
	conns  map[net.Conn]bool
	closed bool
}

// Listen opens a beacon on a free port of host, or of every interface if host is not one of this machine's.
func Listen(host, member string, lease time.Duration) (*Beacon, error) {
	listener, address, err := listenOn(host)
	if err != nil {
		return nil, err
	}
	b := &Beacon{listener: listener, address: address, pace: lease / beatsPerLease, conns: map[net.Conn]bool{}}
	b.hello = binary.BigEndian.AppendUint32(greeting(member), uint32(b.pace.Milliseconds()))
	go b.accept()
	return b, nil
}

func listenOn(host string) (listener net.Listener, address string, err error) {
	if listener, err = net.Listen("tcp", net.JoinHostPort(host, "0")); err != nil {
		listener, err = net.Listen("tcp", ":0")
	}
	if err != nil {
		return nil, "", err
	}
	return listener, net.JoinHostPort(host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)), nil
}

// Address returns the host:port that peers dial.
func (b *Beacon) Address() string { return b.address }

// SetCutOff sets whether the next beats say that the member cannot use Consul.
func (b *Beacon) SetCutOff(cutOff bool) { b.cutOff.Store(cutOff) }

func (b *Beacon) nextBeat() []byte {
	if b.cutOff.Load() {
		return []byte{cutOffBeat}
	}
	return []byte{plainBeat}
}

// Close tells every peer at once that the member is gone.
func (b *Beacon) Close() {
	_ = b.listener.Close()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	for conn := range b.conns {
		_ = conn.Close()
	}
}

func (b *Beacon) accept() {
	for {
		conn, err := b.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Out of descriptors, most likely.
			time.Sleep(b.pace)
			continue
		}
		b.mu.Lock()
		if b.closed || len(b.conns) > 2*run.MaxMembers {
			_ = conn.Close()
		} else {
			b.conns[conn] = true
			go b.beat(conn)
		}
		b.mu.Unlock()
	}
}

func (b *Beacon) beat(conn net.Conn) {
	for message := b.hello; ; message = b.nextBeat() {
		_ = conn.SetWriteDeadline(time.Now().Add(beatsPerLease * b.pace))
		if _, err := conn.Write(message); err != nil {
			break
		}
		time.Sleep(b.pace)
	}
	_ = conn.Close()
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.conns, conn)
}
