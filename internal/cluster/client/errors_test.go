package client_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cluster/client"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, settings client.Settings) (*nomad.Client, *consul.Client) {
	t.Helper()
	toNomad, err := settings.Nomad()
	must(t, err)
	toConsul, err := settings.Consul()
	must(t, err)
	return toNomad, toConsul
}

func readJob(c *nomad.Client) error {
	_, _, err := c.Jobs().Info("absent", nil)
	return err
}

func readKey(c *consul.Client) error {
	_, _, err := c.KV().Get("key", nil)
	return err
}

func transact(c *consul.Client) error {
	_, reply, _, err := c.Txn().Txn(consul.TxnOps{{KV: &consul.KVTxnOp{Verb: consul.KVSet, Key: "key"}}}, nil)
	if err == nil && len(reply.Errors) > 0 {
		return errors.New(reply.Errors[0].What)
	}
	return err
}

// wantKind also wraps the error in text that names another kind, as a job's name could.
func wantKind(t *testing.T, what string, err error, want client.Kind) {
	t.Helper()
	if err == nil {
		t.Errorf("%s did not fail", what)
		return
	}
	for _, err := range []error{err, fmt.Errorf(`job "Permission denied": %w`, err)} {
		if got := client.KindOf(err); got != want || client.Refused(err) != (want == client.Denied) {
			t.Errorf("%s: %q is taken for %q, want %q", what, err, got, want)
		}
	}
}

// These replies need a proxy, a Nomad client or a later Consul. servers_test.go has the others.
func TestKindOfReplies(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		want   client.Kind
	}{
		{404, "", client.NotFound},
		{404, "404 page not found", client.NotFound},
		{404, "<html>upstream for job not found</html>", client.NotFound},
		{502, "job not found", client.Other},
		{503, "<html>Service Unavailable</html>", client.Other},
		{403, "<html>Forbidden</html>", client.Denied},
		{500, "rpc error: Permission denied", client.Denied},
		{500, `rpc error: Unknown allocation "6a1f"`, client.UnknownAllocation},
		{500, "open /alloc/logs/train: no such file or directory", client.NoFile},
		{500, "open /alloc/logs/train: permission denied", client.Other},
		{500, `invalid key name, keys should respect the "^[a-zA-Z0-9,_./\\-?&=]+$" format`, client.BadKey},
		{500, "No known Consul servers", client.NoLeader},
		{429, "rate limit exceeded, try a different server", client.TooManyRequests},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, c.body, c.status)
		}))
		toNomad, toConsul := connect(t, client.Settings{Address: server.URL})
		_, _, fromConsul := toConsul.Agent().Service("absent", nil)
		for _, err := range []error{readJob(toNomad), fromConsul} {
			wantKind(t, c.body, err, c.want)
			if got := client.Reason(err); got != c.body {
				t.Errorf("the reason is %q, want %q", got, c.body)
			}
		}
		server.Close()
	}
}

func TestKindOfFailedConnections(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	want := func(address string, kind client.Kind) {
		t.Helper()
		toNomad, toConsul := connect(t, client.Settings{Address: address})
		wantKind(t, "Nomad", readJob(toNomad), kind)
		wantKind(t, "Consul", readKey(toConsul), kind)
	}
	want(server.URL, client.TLSFailed)
	want(strings.Replace(server.URL, "https", "http", 1), client.TLSRequired)
	server.Close()
	want(server.URL, client.Unreachable)
}

func TestKindOfOwnErrors(t *testing.T) {
	if kind := client.KindOf(nil); kind != "" || client.Refused(nil) {
		t.Errorf("no error is taken for %q", kind)
	}
	wantKind(t, "a marked error", fmt.Errorf("%w: %w", client.ErrRefused, io.EOF), client.Denied)
	_, err := client.Settings{TokenFile: t.TempDir() + "/absent"}.Nomad()
	wantKind(t, "a missing token file", err, client.Other)
}
