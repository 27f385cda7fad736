package peer

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

const (
	// lastRead is the time for one more read before a peer is called silent, in case it was this
	// process that stalled.
	lastRead   = 20 * time.Millisecond
	firstRetry = 2 * time.Millisecond
)

var errWrongPeer = errors.New("another program has the port")

// Monitor listens to a changing set of beacons.
type Monitor struct {
	lease   time.Duration
	changed wake.Signal

	mu      sync.Mutex
	cancels map[string]context.CancelFunc
	links   map[string]rendezvous.Link
}

// NewMonitor returns a monitor that raises changed when a link becomes, or stops being, silent, closed
// or cut off.
func NewMonitor(lease time.Duration, changed wake.Signal) *Monitor {
	return &Monitor{
		lease: lease, changed: changed,
		cancels: map[string]context.CancelFunc{}, links: map[string]rendezvous.Link{},
	}
}

// Links returns a copy of what is heard, by member.
func (m *Monitor) Links() map[string]rendezvous.Link {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.links)
}

// Watch sets the beacons to listen to. Links that stay keep their state.
func (m *Monitor) Watch(contacts []run.Contact) {
	m.mu.Lock()
	defer m.mu.Unlock()
	wanted := make(map[string]bool, len(contacts))
	for _, contact := range contacts {
		wanted[contact.Member] = true
		if m.cancels[contact.Member] == nil {
			ctx, cancel := context.WithCancel(context.Background())
			m.cancels[contact.Member] = cancel
			l := &link{monitor: m, contact: contact, timeout: m.lease / 2, lastHeard: time.Now()}
			go l.run(ctx)
		}
	}
	for member, cancel := range m.cancels {
		if !wanted[member] {
			cancel()
			delete(m.cancels, member)
			delete(m.links, member)
		}
	}
}

// link is the connection to one beacon.
type link struct {
	monitor   *Monitor
	contact   run.Contact
	timeout   time.Duration
	lastHeard time.Time
	state     rendezvous.Link
}

func (l *link) set(ctx context.Context, link rendezvous.Link) {
	if link == l.state {
		return
	}
	changed := link.Silent != l.state.Silent || link.Closed != l.state.Closed || link.CutOff != l.state.CutOff
	l.state = link
	l.monitor.mu.Lock()
	defer l.monitor.mu.Unlock()
	if ctx.Err() == nil {
		l.monitor.links[l.contact.Member] = link
		if changed {
			l.monitor.changed.Raise()
		}
	}
}

func (l *link) run(ctx context.Context) {
	for retry := firstRetry; ; retry = min(2*retry, l.timeout/missedBeats) {
		before := l.lastHeard
		err := l.connect(ctx)
		l.set(ctx, rendezvous.Link{
			Heard:  l.state.Heard,
			Closed: errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, errWrongPeer),
			Silent: time.Since(l.lastHeard) >= l.timeout,
		})
		pause := retry
		if l.lastHeard != before {
			// Dialling again at once tells a dead agent from a broken connection.
			pause, retry = 0, firstRetry
		}
		if !wake.Sleep(ctx, pause) || ctx.Err() != nil {
			return
		}
	}
}

// connect listens for as long as one connection lasts.
func (l *link) connect(ctx context.Context) error {
	dialer := net.Dialer{Timeout: l.timeout, KeepAlive: -1}
	conn, err := dialer.DialContext(ctx, "tcp", l.contact.Beacon)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	want := greeting(l.contact.Member)
	buffer := make([]byte, len(want)+4)
	if err := l.read(conn, func() error { _, err := io.ReadFull(conn, buffer); return err }); err != nil {
		return err
	}
	if !bytes.HasPrefix(buffer, want) {
		return errWrongPeer
	}
	pace := time.Duration(binary.BigEndian.Uint32(buffer[len(want):])) * time.Millisecond
	l.timeout = missedBeats * max(pace, lastRead)
	for beats := 0; err == nil; {
		l.lastHeard = time.Now()
		l.set(ctx, rendezvous.Link{Heard: true, CutOff: beats > 0 && buffer[beats-1] == cutOffBeat})
		err = l.read(conn, func() (err error) { beats, err = conn.Read(buffer); return err })
	}
	return err
}

func (l *link) read(conn net.Conn, read func() error) (err error) {
	for _, wait := range []time.Duration{l.timeout, lastRead} {
		_ = conn.SetReadDeadline(time.Now().Add(wait))
		err = read()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return err
}
