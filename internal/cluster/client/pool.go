package client

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"nomad-driver-elastic/internal/base/retry"
)

// A lane is a slot, and a transport that carries one request at a time and so has one connection.
type lane struct {
	pool      *pool
	transport *http.Transport
	// madeWith are the credentials whose certificates the transport uses.
	madeWith *credentials
	release  func()
}

// A pool is the lanes that one process has in one range of slots.
type pool struct {
	file  slotFile
	slots slotRange
	// most bounds its lanes, unless it is 0. Of those that are not in use, keep stay open.
	most, keep int
	// socket is the path to dial, if the address is a Unix socket.
	socket string
	// looking holds the turn of a request in await.
	looking chan struct{}

	mu   sync.Mutex
	open int
	idle []*lane
}

// take returns nil if no lane is to be had now.
func (p *pool) take(with *credentials) *lane {
	p.mu.Lock()
	defer p.mu.Unlock()
	var l *lane
	if last := len(p.idle) - 1; last >= 0 {
		l, p.idle = p.idle[last], p.idle[:last]
	} else if p.most > 0 && p.open == p.most {
		return nil
	} else if release, ok := p.file.claim(p.slots); ok {
		l = &lane{pool: p, release: release}
		p.open++
	} else {
		return nil
	}
	if l.madeWith != with {
		if l.transport != nil {
			l.transport.CloseIdleConnections()
		}
		l.transport, l.madeWith = p.newTransport(with), with
	}
	return l
}

// await lets one request of the process at a time look for a lane. On a crowded node, the looking of all would
// take the CPU from the servers that they wait for.
func (p *pool) await(ctx context.Context, with *credentials) (*lane, error) {
	select {
	case p.looking <- struct{}{}:
		defer func() { <-p.looking }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for pauses := retry.New(4*time.Millisecond, 250*time.Millisecond); ; {
		if l := p.take(with); l != nil {
			return l, nil
		}
		if !pauses.Wait(ctx) {
			return nil, ctx.Err()
		}
	}
}

func (p *pool) newTransport(with *credentials) *http.Transport {
	dialer := &net.Dialer{Timeout: 30 * time.Second}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: dialer.DialContext, TLSClientConfig: with.tls,
		TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: 90 * time.Second, MaxConnsPerHost: 1,
		DisableKeepAlives: p.keep == 0,
		// Compressing a reply costs Consul more time than the local hop saves.
		DisableCompression: true,
	}
	if p.socket != "" {
		transport.Proxy = nil
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", p.socket)
		}
	}
	return transport
}

func (p *pool) put(l *lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) < p.keep {
		p.idle = append(p.idle, l)
		return
	}
	l.transport.CloseIdleConnections()
	l.release()
	p.open--
}

// send gives the lane back when the reply has been read.
func (l *lane) send(request *http.Request) (*http.Response, error) {
	reply, err := l.transport.RoundTrip(request)
	if err != nil {
		l.pool.put(l)
		return nil, err
	}
	reply.Body = afterClose(reply.Body, func() { l.pool.put(l) })
	return reply, nil
}

// sendToTheEnd keeps the slot of a request that its caller gives up, for up to limit. The server counts the
// connection until it has answered, so a slow one would otherwise be crowded by its callers' next tries.
func (l *lane) sendToTheEnd(request *http.Request, limit time.Duration) (*http.Response, error) {
	type outcome struct {
		reply *http.Response
		err   error
	}
	caller := request.Context()
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	var sent atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { sent.Store(true) }})
	// One that has not left yet must not arrive after a later one.
	stopWatching := context.AfterFunc(caller, func() {
		if sent.Load() {
			time.AfterFunc(limit, cancel)
		} else {
			cancel()
		}
	})
	end := func() { stopWatching(); cancel() }
	answered := make(chan outcome)
	go func() {
		reply, err := l.send(request.WithContext(ctx))
		if err != nil {
			end()
		} else {
			reply.Body = afterClose(reply.Body, end)
		}
		select {
		case answered <- outcome{reply, err}:
		case <-caller.Done():
			if err == nil {
				_ = reply.Body.Close()
			}
		}
	}()
	select {
	case got := <-answered:
		if got.err == nil {
			// The server is done, so reading the reply ends with its caller again.
			stop := context.AfterFunc(caller, cancel)
			got.reply.Body = afterClose(got.reply.Body, func() { stop() })
		}
		return got.reply, got.err
	case <-caller.Done():
		return nil, caller.Err()
	}
}

type watchedBody struct {
	io.ReadCloser
	closed func()
}

func afterClose(body io.ReadCloser, then func()) io.ReadCloser {
	return watchedBody{body, sync.OnceFunc(then)}
}

func (b watchedBody) Close() error {
	defer b.closed()
	return b.ReadCloser.Close()
}
