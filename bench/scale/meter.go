package main

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	consul "github.com/hashicorp/consul/api"
)

// meter counts what all members ask of Consul.
type meter struct {
	// idle counts what a member sends whether or not anything happens: heartbeats, and watches that ran out.
	requests, idle, received atomic.Int64
}

// client returns a client of its own for one member. Each stands for a machine, and so has its own address.
func (m *meter) client(address string, index int) (*consul.Client, *http.Transport, error) {
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 1, byte(index>>8), byte(index))}}
	transport := &http.Transport{DialContext: dialer.DialContext, MaxIdleConnsPerHost: 4, DisableCompression: true}
	metered := &http.Client{Transport: &tap{meter: m, next: transport}}
	client, err := consul.NewClient(&consul.Config{Address: address, HttpClient: metered})
	return client, transport, err
}

type tap struct {
	meter *meter
	next  http.RoundTripper
	// watches holds the last query for each path.
	watches sync.Map
}

func (t *tap) RoundTrip(request *http.Request) (*http.Response, error) {
	url := request.URL
	idle := strings.HasPrefix(url.Path, "/v1/agent/check/update/")
	if request.Method == http.MethodGet {
		last, _ := t.watches.Swap(url.Path, url.RawQuery)
		idle = last == url.RawQuery && url.Query().Has("index")
	}
	if idle {
		t.meter.idle.Add(1)
	} else {
		t.meter.requests.Add(1)
	}
	response, err := t.next.RoundTrip(request)
	if err == nil {
		response.Body = countedBody{response.Body, &t.meter.received}
	}
	return response, err
}

type countedBody struct {
	io.ReadCloser
	total *atomic.Int64
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.total.Add(int64(n))
	return n, err
}
