package client

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"nomad-driver-elastic/internal/base/wake"
)

const (
	indexHeader = "X-Consul-Index"
	// A blocking query that finds no free slot asks again at one of these paces.
	urgentPace, unhurriedPace = 250 * time.Millisecond, time.Second
	// longestQuery is above any wait that this project asks Consul for.
	longestQuery = time.Minute
)

var errNotConsul = errors.New("what answers there is not Consul's API")

type unhurriedKey struct{}

// Unhurried marks a blocking query to Consul that may be answered a second late on a crowded node.
func Unhurried(ctx context.Context) context.Context {
	return context.WithValue(ctx, unhurriedKey{}, true)
}

type anonymousKey struct{}

// Anonymous makes a request to Consul go without the token.
func Anonymous(ctx context.Context) context.Context {
	return context.WithValue(ctx, anonymousKey{}, true)
}

type consulTransport struct{ connections }

func (t consulTransport) RoundTrip(request *http.Request) (reply *http.Response, err error) {
	with, err := t.keyring.current()
	if err != nil {
		return nil, err
	}
	token := with.token
	if request.Context().Value(anonymousKey{}) != nil {
		token = ""
	}
	request = withToken(request, "X-Consul-Token", token)
	if request.URL.Query().Has("index") {
		reply, err = t.watch(request, with)
	} else {
		reply, err = t.send(request, with)
	}
	// Consul's library takes any 404 for a missing key. Consul's own has an index.
	if err == nil && reply.StatusCode == http.StatusNotFound && strings.Contains(request.URL.Path, "/v1/kv/") &&
		reply.Header.Get(indexHeader) == "" {
		return nil, errors.Join(errNotConsul, reply.Body.Close())
	}
	return reply, err
}

// watch carries a blocking query. For as long as no slot is free, it polls to the same effect.
func (t consulTransport) watch(request *http.Request, with *credentials) (*http.Response, error) {
	ctx, lanes, pace := request.Context(), t.watches, urgentPace
	if ctx.Value(unhurriedKey{}) != nil {
		lanes, pace = t.kept, unhurriedPace
	}
	query := request.URL.Query()
	index := query.Get("index")
	wait, _ := time.ParseDuration(query.Get("wait")) // without one, the first poll is the answer
	for until := time.Now().Add(wait); ; {
		if l := lanes.take(with); l != nil {
			return l.sendToTheEnd(request, longestQuery)
		}
		if !wake.Sleep(ctx, pace) {
			return nil, ctx.Err()
		}
		poll := request.Clone(ctx)
		query.Del("index")
		poll.URL.RawQuery = query.Encode()
		reply, err := t.send(poll, with)
		if err != nil || reply.Header.Get(indexHeader) != index || time.Now().After(until) {
			return reply, err
		}
		_ = reply.Body.Close()
	}
}
