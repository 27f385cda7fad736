package store

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/base/wake"
)

// flakyConsul accepts every write while it is up, and loses its sessions when it goes down.
type flakyConsul struct {
	mu sync.Mutex
	// down is closed when it goes down, which ends the blocking queries.
	down    chan struct{}
	isDown  bool
	session bool
	// refused holds the times of the failed requests, by the last part of their path.
	refused map[string][]time.Time
}

func (c *flakyConsul) setDown(down bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isDown, c.session = down, false
	if down {
		close(c.down)
	} else {
		c.down = make(chan struct{})
	}
}

func (c *flakyConsul) RoundTrip(request *http.Request) (*http.Response, error) {
	c.mu.Lock()
	down := c.down
	c.mu.Unlock()
	if request.URL.Query().Has("index") {
		select {
		case <-down:
		case <-request.Context().Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	path := request.URL.Path
	if c.isDown || request.Context().Err() != nil {
		name := request.Method + " " + path[strings.LastIndex(path, "/")+1:]
		c.refused[name] = append(c.refused[name], time.Now())
		return nil, errors.New("connection refused")
	}
	reply := httptest.NewRecorder()
	reply.Header().Set("X-Consul-Index", "1")
	reply.Header().Set("X-Consul-LastContact", "0")
	switch {
	case path == "/v1/session/create":
		c.session = true
		_, _ = reply.WriteString(`{"ID": "session"}`)
	case request.URL.Query().Has("acquire") && c.session:
		_, _ = reply.WriteString("true")
	case request.URL.Query().Has("acquire"):
		http.Error(reply, "invalid session", http.StatusInternalServerError)
	case request.Method == http.MethodGet:
		_, _ = reply.WriteString("[]")
	}
	return reply.Result(), nil
}

func TestPresenceBacksOffAndReturnsInTime(t *testing.T) {
	for lease, longest := range map[time.Duration]time.Duration{
		600 * time.Millisecond: 100 * time.Millisecond, 3 * time.Second: maxPause, time.Minute: maxPause,
	} {
		synctest.Test(t, func(t *testing.T) {
			server := &flakyConsul{down: make(chan struct{}), refused: map[string][]time.Time{}}
			client, err := consul.NewClient(&consul.Config{HttpClient: &http.Client{Transport: server}})
			check(t, err)
			profile := profileOf(0)
			profile.Policy.Lease = lease
			presence := Open(client, DefaultPrefix, JobID{"default", "train"}).NewPresence(profile, wake.New())
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go presence.Run(ctx)
			synctest.Wait()
			server.setDown(true)
			presence.republish.Raise()
			time.Sleep(time.Minute)
			server.setDown(false)
			time.Sleep(longest)
			synctest.Wait()

			server.mu.Lock()
			defer server.mu.Unlock()
			if !server.session {
				t.Errorf("with lease = %s, it has no session %s after Consul's return", lease, longest)
			}
			for _, method := range []string{"GET", "PUT"} {
				times := server.refused[method+" "+profile.ID]
				var pauses []time.Duration
				for i := 5; i < len(times); i++ {
					pauses = append(pauses, times[i].Sub(times[i-1]))
				}
				least, most := slices.Min(pauses), slices.Max(pauses)
				if least < longest/4 || most > longest || most-least < longest/4 {
					t.Errorf("with lease = %s, the pauses before a %s were %s to %s", lease, method, least, most)
				}
			}
		})
	}
}
