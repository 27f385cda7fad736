package client

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// slowestAnswer is how long a request that was given up keeps its slot.
const slowestAnswer = 15 * time.Second

// connections carries one process's requests to one program, within the node's quota.
type connections struct {
	keyring              *keyring
	watches, kept, brief *pool
}

func newConnections(k *keyring, address *url.URL, file slotFile, q quota) connections {
	socket := ""
	if address.Scheme == unixScheme {
		socket = address.Host + address.Path
	}
	return connections{
		keyring: k,
		watches: &pool{file: file, socket: socket, slots: q.watches, keep: 1},
		kept:    &pool{file: file, socket: socket, slots: q.kept, most: q.keptEach, keep: q.keptEach},
		brief:   &pool{file: file, socket: socket, slots: q.brief, looking: make(chan struct{}, 1)},
	}
}

// libraryAddress is the address as a client library gets it. The pools do the dialling.
func libraryAddress(address *url.URL) string {
	if address.Scheme == unixScheme {
		return "http://localhost"
	}
	return address.String()
}

// send carries a request that is answered at once.
func (c connections) send(request *http.Request, with *credentials) (reply *http.Response, err error) {
	l := c.kept.take(with)
	if l == nil {
		if l, err = c.brief.await(request.Context(), with); err != nil {
			return nil, err
		}
	}
	return l.sendToTheEnd(request, slowestAnswer)
}

func withToken(request *http.Request, header, token string) *http.Request {
	request = request.Clone(request.Context())
	if token == "" {
		request.Header.Del(header)
	} else {
		request.Header.Set(header, token)
	}
	return request
}

type identityKey struct{}

// WithIdentity makes a Source's reads from Nomad use a task's workload identity, and the node's
// token only where that may not read. An empty identity changes nothing.
func WithIdentity(ctx context.Context, identity string) context.Context {
	return context.WithValue(ctx, identityKey{}, identity)
}

var errNoWatchSlot = errors.New("this node's watches on Nomad are all in use")

type nomadTransport struct{ connections }

func (t nomadTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	with, err := t.keyring.current()
	if err != nil {
		return nil, err
	}
	if identity, _ := request.Context().Value(identityKey{}).(string); identity != "" && request.Method == http.MethodGet {
		reply, err := t.sendAs(request, identity, with)
		// Nomad refuses with 403, 404 or 500, by the route.
		if err != nil || reply.StatusCode == http.StatusOK {
			return reply, err
		}
		_ = reply.Body.Close()
	}
	return t.sendAs(request, with.token, with)
}

func (t nomadTransport) sendAs(request *http.Request, token string, with *credentials) (*http.Response, error) {
	request = withToken(request, "X-Nomad-Token", token)
	if !strings.HasSuffix(request.URL.Path, "/v1/event/stream") {
		return t.send(request, with)
	}
	if l := t.watches.take(with); l != nil {
		return l.send(request)
	}
	return nil, errNoWatchSlot
}
