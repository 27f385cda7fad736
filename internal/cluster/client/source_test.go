package client_test

import (
	"cmp"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cluster/client"
)

func TestSourceFollowsTheTokenFile(t *testing.T) {
	for name, request := range map[string]func(*client.Source) error{
		"Nomad": func(source *client.Source) error {
			c, err := source.Nomad()
			if err != nil {
				return err
			}
			return readJob(c)
		},
		"Consul": func(source *client.Source) error {
			c, err := source.Consul()
			if err != nil {
				return err
			}
			return readKey(c)
		},
	} {
		t.Run(name, func(t *testing.T) {
			// The server refuses every request, and gives the token as its reason.
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				http.Error(w, cmp.Or(r.Header.Get("X-Nomad-Token"), r.Header.Get("X-Consul-Token")), http.StatusForbidden)
			}))
			var opened atomic.Int32
			closed := make(chan struct{}, 100)
			server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
				switch state {
				case http.StateNew:
					opened.Add(1)
				case http.StateClosed:
					closed <- struct{}{}
				}
			}
			server.Start()
			defer server.Close()
			settings := client.Settings{Address: server.URL, TokenFile: filepath.Join(t.TempDir(), "token")}
			source := client.NewSource(settings, settings, "")
			wantToken := func(token string, connections int32) {
				t.Helper()
				for range 5 {
					if got := client.Reason(request(source)); got != token {
						t.Fatalf("it sent %q, want %q", got, token)
					}
				}
				if got := opened.Load(); got != connections {
					t.Fatalf("it has opened %d connections, want %d", got, connections)
				}
			}

			if err := request(source); err == nil || !strings.Contains(err.Error(), "token_file") {
				t.Fatalf("without the file, got %v", err)
			}
			must(t, os.WriteFile(settings.TokenFile, []byte("old\n"), 0o600))
			wantToken("old", 1)
			must(t, os.Remove(settings.TokenFile))
			wantToken("old", 1)
			must(t, os.WriteFile(settings.TokenFile, nil, 0o600))
			wantToken("old", 1)
			must(t, os.WriteFile(settings.TokenFile, []byte("\ufeffnew\r\n"), 0o600))
			wantToken("new", 2)
			select {
			case <-closed:
			case <-time.After(time.Minute):
				t.Error("the old client's connection is still open")
			}
			source.Renew(client.Credentials{})
			wantToken("new", 2)
			inline := client.Settings{Token: "newer"}
			source.Renew(client.Credentials{Consul: inline, Nomad: inline})
			wantToken("newer", 3)
		})
	}
}

func TestSourceFollowsConsulsVariable(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", path)
	source := client.NewSource(client.Settings{}, client.Settings{}, "")
	for _, token := range []string{"old", "new"} {
		must(t, os.WriteFile(path, []byte(token), 0o600))
		if got := source.ConsulToken(); got != token {
			t.Errorf("it has %q, want %q", got, token)
		}
	}
}

func TestIdentityComesBeforeTheNodesToken(t *testing.T) {
	var sent []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := r.Header.Get("X-Nomad-Token")
		if sent = append(sent, token); token == "weak" {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = w.Write([]byte("{}"))
	}))
	defer server.Close()
	api, err := client.NewSource(client.Settings{}, client.Settings{Address: server.URL, Token: "node"}, "").Nomad()
	must(t, err)
	for _, identity := range []string{"", "strong", "weak"} {
		body, err := api.Raw().Response("/v1/job/train", new(nomad.QueryOptions).WithContext(client.WithIdentity(t.Context(), identity)))
		must(t, err)
		must(t, body.Close())
	}
	if got := strings.Join(sent, " "); got != "node strong weak node" {
		t.Errorf("it sent %s", got)
	}
}
