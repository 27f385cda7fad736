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
	// secondLook is a last read before a peer is called silent, in case it was this process that stalled.
	secondLook = 20 * time.Millisecond
	firstRetry = 2 * time.Millisecond
)

var errStranger = errors.New("another program has the port")

// Ear listens to a changing set of beacons.
type Ear struct {
	lease   time.Duration
	changed wake.Signal

	mu      sync.Mutex
	cancels map[string]context.CancelFunc
	links   map[string]rendezvous.Link
}

// NewEar returns an ear that raises changed when a link becomes, or stops being, silent, closed or cut off.
func NewEar(lease time.Duration, changed wake.Signal) *Ear {
	return &Ear{lease: lease, changed: changed, cancels: map[string]context.CancelFunc{}, links: map[string]rendezvous.Link{}}
}

// Links returns a copy of what is heard, by member.
func (e *Ear) Links() map[string]rendezvous.Link {
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.links)
}

// Listen sets the beacons to listen to. Links that stay keep their state.
func (e *Ear) Listen(contacts []run.Contact) {
	e.mu.Lock()
	defer e.mu.Unlock()
	wanted := make(map[string]bool, len(contacts))
	for _, contact := range contacts {
		wanted[contact.Member] = true
		if e.cancels[contact.Member] == nil {
			ctx, cancel := context.WithCancel(context.Background())
			e.cancels[contact.Member] = cancel
			go (&line{ear: e, contact: contact, patience: e.lease / 2, lastHeard: time.Now()}).follow(ctx)
		}
	}
	for member, cancel := range e.cancels {
		if !wanted[member] {
			cancel()
			delete(e.cancels, member)
			delete(e.links, member)
		}
	}
}

// line is the connection to one beacon.
type line struct {
	ear       *Ear
	contact   run.Contact
	patience  time.Duration
	lastHeard time.Time
	link      rendezvous.Link
}

func (l *line) set(ctx context.Context, link rendezvous.Link) {
	if link == l.link {
		return
	}
	news := link.Silent != l.link.Silent || link.Closed != l.link.Closed || link.CutOff != l.link.CutOff
	l.link = link
	l.ear.mu.Lock()
	defer l.ear.mu.Unlock()
	if ctx.Err() == nil {
		l.ear.links[l.contact.Member] = link
		if news {
			l.ear.changed.Raise()
		}
	}
}

func (l *line) follow(ctx context.Context) {
	for retry := firstRetry; ; retry = min(2*retry, l.patience/missedBeats) {
		before := l.lastHeard
		err := l.connect(ctx)
		l.set(ctx, rendezvous.Link{
			Heard:  l.link.Heard,
			Closed: errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, errStranger),
			Silent: time.Since(l.lastHeard) >= l.patience,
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
func (l *line) connect(ctx context.Context) error {
	dialer := net.Dialer{Timeout: l.patience, KeepAlive: -1}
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
		return errStranger
	}
	pace := time.Duration(binary.BigEndian.Uint32(buffer[len(want):])) * time.Millisecond
	l.patience = missedBeats * max(pace, secondLook)
	for beats := 0; err == nil; {
		l.lastHeard = time.Now()
		l.set(ctx, rendezvous.Link{Heard: true, CutOff: beats > 0 && buffer[beats-1] == cutOffBeat})
		err = l.read(conn, func() (err error) { beats, err = conn.Read(buffer); return err })
	}
	return err
}

func (l *line) read(conn net.Conn, read func() error) (err error) {
	for _, wait := range []time.Duration{l.patience, secondLook} {
		_ = conn.SetReadDeadline(time.Now().Add(wait))
		if err = read(); !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return err
}
