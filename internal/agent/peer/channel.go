package peer

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"nomad-driver-elastic/internal/core/run"
)

const (
	// AnswerWithin is how soon a handler must begin its answer. One that waits for longer asks for a repeat.
	AnswerWithin = 3 * time.Second
	dialTimeout  = 5 * time.Second
	idleTimeout  = 2 * time.Minute
)

var errStranger = errors.New("its key is not that of a member of this run")

// Channel is HTTP between the agents of a run, over TLS 1.3. Each end proves a key that it has
// published in Consul, so there is no authority and no shared secret.
type Channel struct {
	self        run.Peer
	certificate tls.Certificate
	listener    net.Listener
	server      *http.Server
	transport   *http.Transport
}

type addressKey struct{}

// OpenChannel makes a key, and takes a port as Listen does. Nothing is answered until Serve.
func OpenChannel(host string) (*Channel, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	c := &Channel{certificate: tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: private}}
	if c.listener, c.self.Address, err = listenOn(host); err != nil {
		return nil, err
	}
	c.self.Key = hex.EncodeToString(public)
	c.transport = &http.Transport{
		DialTLSContext: c.dial, ResponseHeaderTimeout: AnswerWithin + dialTimeout, IdleConnTimeout: idleTimeout / 2,
		MaxIdleConns: 8, DisableCompression: true,
	}
	c.server = &http.Server{ReadHeaderTimeout: dialTimeout, IdleTimeout: idleTimeout, ErrorLog: log.New(io.Discard, "", 0)}
	return c, nil
}

// Self returns what to publish.
func (c *Channel) Self() run.Peer { return c.self }

// Serve answers those whom admits accepts. That may wait for news of the run until its context ends.
func (c *Channel) Serve(handler http.Handler, admits func(ctx context.Context, key string) bool) {
	admitted := func(key string) bool {
		ctx, cancel := context.WithTimeout(context.Background(), AnswerWithin)
		defer cancel()
		return admits(ctx, key)
	}
	c.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A connection can outlast its member's seat.
		if admitted(KeyOf(r)) {
			handler.ServeHTTP(w, r)
		} else {
			http.Error(w, errStranger.Error(), http.StatusForbidden)
		}
	})
	go func() { _ = c.server.Serve(tls.NewListener(c.listener, c.config(admitted))) }()
}

// KeyOf returns the key of the member that sent a request.
func KeyOf(r *http.Request) string { return keyIn(*r.TLS) }

func keyIn(state tls.ConnectionState) string {
	if len(state.PeerCertificates) == 0 {
		return ""
	}
	key, _ := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	return hex.EncodeToString(key)
}

func (c *Channel) config(accepts func(key string) bool) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{c.certificate}, MinVersion: tls.VersionTLS13, ClientAuth: tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		// The key itself is checked below, in place of a chain and a name.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if key := keyIn(state); key == "" || !accepts(key) {
				return errStranger
			}
			return nil
		},
	}
}

// dial is given the key as the host, which keeps the connections of each key apart.
func (c *Channel) dial(ctx context.Context, network, hostPort string) (net.Conn, error) {
	wanted, _, _ := net.SplitHostPort(hostPort)
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: c.config(func(key string) bool { return key == wanted })}
	return dialer.DialContext(ctx, network, ctx.Value(addressKey{}).(string))
}

// Get returns the body of a successful answer. It asks again for as long as the answer is 503.
func (c *Channel) Get(ctx context.Context, from run.Peer, path string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(context.WithValue(ctx, addressKey{}, from.Address), http.MethodGet, "https://"+from.Key+path, nil)
	if err != nil {
		return nil, err
	}
	for {
		response, err := c.transport.RoundTrip(request)
		if err != nil {
			return nil, fmt.Errorf("the member at %s: %w", from.Address, err)
		}
		if response.StatusCode == http.StatusOK {
			return response.Body, nil
		}
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 300))
		_ = response.Body.Close()
		if response.StatusCode != http.StatusServiceUnavailable {
			return nil, fmt.Errorf("the member at %s: %.*s", from.Address, max(len(reason)-1, 0), reason)
		}
	}
}

// Close ends every connection.
func (c *Channel) Close() {
	_ = c.server.Close()
	_ = c.listener.Close()
	c.transport.CloseIdleConnections()
}
