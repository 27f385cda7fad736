package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/base/retry"
	"nomad-driver-elastic/internal/cluster/client"
)

// resultPatience is how long to keep trying to read the result of an agent that has ended.
const resultPatience = time.Minute

// Ref is how to find an agent again. It is stored in the task's handle.
type Ref struct {
	Dir StateDir `json:"dir"`
	Pid int      `json:"pid"`
}

// Client talks to one agent, which may be of an earlier release.
type Client struct {
	Ref
	http *http.Client
	gone chan struct{}
}

// Attach returns a client for an agent that may have ended already.
func Attach(ref Ref) *Client {
	c := &Client{Ref: ref, gone: make(chan struct{})}
	c.http = &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return c.Dial(ctx) },
	}}
	go func() {
		c.alive(true)
		close(c.gone)
	}()
	return c
}

// alive asks until it has an answer, since taking a live agent for dead would kill its workers.
func (c *Client) alive(wait bool) bool {
	for pause := newPause(); ; pause.Wait(context.Background()) {
		if alive, err := c.Dir.agentAlive(wait); err == nil {
			return alive
		}
	}
}

func newPause() *retry.Backoff { return retry.New(50*time.Millisecond, time.Second) }

// Dial connects to the agent's socket.
func (c *Client) Dial(ctx context.Context) (conn net.Conn, err error) {
	err = c.Dir.WithSocket(func(path string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}

// Gone is closed when the agent's process has ended.
func (c *Client) Gone() <-chan struct{} { return c.gone }

// Result waits for the agent to end, and says how it did.
func (c *Client) Result() Result {
	<-c.gone
	ctx, cancel := context.WithTimeout(context.Background(), resultPatience)
	defer cancel()
	for pause := newPause(); ; {
		if result, err := c.Dir.readResult(); err == nil || !pause.Wait(ctx) {
			return result
		}
	}
}

// Kill ends the agent, and with it its workers. It does not wait for Gone.
func (c *Client) Kill() {
	// Without the lock, the pid may be another process's by now.
	go func() {
		if c.Pid > 1 && c.alive(false) {
			_ = syscall.Kill(c.Pid, syscall.SIGKILL)
		}
	}()
}

// Stop asks the agent to leave the run and end within a time.
func (c *Client) Stop(ctx context.Context, within time.Duration) error {
	return c.post(ctx, "/v1/stop", StopRequest{within})
}

// Signal sends a signal to each worker.
func (c *Client) Signal(ctx context.Context, signal syscall.Signal) error {
	return c.post(ctx, "/v1/signal", SignalRequest{signal})
}

// Renew gives the agent the plugin's present tokens and certificates. The first release refuses that.
func (c *Client) Renew(ctx context.Context, credentials client.Credentials) error {
	return c.post(ctx, "/v1/credentials", credentials)
}

// Status asks what the member is doing.
func (c *Client) Status(ctx context.Context) (status Status, err error) {
	err = c.call(ctx, http.MethodGet, "/v1/status", nil, func(reply *json.Decoder) error { return reply.Decode(&status) })
	return status, err
}

// Follow lets the member join its run, and passes on its events until the agent has ended.
func (c *Client) Follow(each func(Event)) {
	for reported := false; ; {
		alive, err := c.Dir.agentAlive(false)
		switch {
		case err == nil && !alive:
			return
		case err != nil && !reported:
			each(Event{time.Now(), "The driver cannot check on the member's agent, and takes it to be alive: " + err.Error()})
		}
		reported = err != nil
		_ = c.call(context.Background(), http.MethodGet, "/v1/events", nil, func(reply *json.Decoder) error {
			for {
				var event Event
				if err := reply.Decode(&event); err != nil {
					return err
				}
				each(event)
			}
		})
		select {
		case <-c.gone:
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (c *Client) post(ctx context.Context, route string, request any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodPost, route, bytes.NewReader(body), func(*json.Decoder) error { return nil })
}

func (c *Client) call(ctx context.Context, method, route string, body io.Reader, read func(*json.Decoder) error) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://agent"+route, body)
	if err != nil {
		return err
	}
	reply, err := c.http.Do(request)
	if err != nil {
		return fmt.Errorf("the member's agent does not answer: %w", errors.Unwrap(err))
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(reply.Body, 1024))
		return fmt.Errorf("the member's agent refused %s: %s", route, bytes.TrimSpace(text))
	}
	return read(json.NewDecoder(reply.Body))
}
