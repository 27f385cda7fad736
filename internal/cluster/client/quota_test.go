package client_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/toolchain"
)

// Each source stands for one agent. Together they ask for twice what Consul's default limit allows.
func TestWatchesBeyondTheQuotaStillSeeAChange(t *testing.T) {
	t.Parallel()
	s := startServer(t, toolchain.Consul, "")
	_, direct := connect(t, client.Settings{Address: s.address})
	must(t, s.Await(t.Context(), "Consul", func() error { return devcluster.ConsulReady(direct, "consul") }))
	put := func(value string) {
		_, err := direct.KV().Put(&consul.KVPair{Key: "key", Value: []byte(value)}, nil)
		must(t, err)
	}
	put("old")
	_, before, err := direct.KV().Get("key", nil)
	must(t, err)

	quota := filepath.Join(t.TempDir(), "quota")
	var waiting, members errgroup.Group
	for range 200 {
		member, err := client.NewSource(client.Settings{Address: s.address}, client.Settings{}, quota).Consul()
		must(t, err)
		watch := func(ctx context.Context) (*consul.KVPair, error) {
			pair, _, err := member.KV().Get("key", (&consul.QueryOptions{WaitIndex: before.LastIndex, WaitTime: 50 * time.Second}).WithContext(ctx))
			return pair, err
		}
		waiting.Go(func() error {
			// Consul goes on counting a query that was given up.
			briefly, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if _, err := watch(briefly); !errors.Is(err, context.DeadlineExceeded) {
				return errors.Join(errors.New("a watch ended with no change"), err)
			}
			members.Go(func() error {
				pair, err := watch(t.Context())
				if err == nil && string(pair.Value) != "new" {
					err = errors.New("a watch missed the change")
				}
				return err
			})
			_, _, err := member.KV().Get("key", nil)
			return err
		})
	}
	must(t, waiting.Wait())
	put("new")
	must(t, members.Wait())
}

func TestEndedWatchesLeaveNomadNoConnection(t *testing.T) {
	t.Parallel()
	s := startServer(t, toolchain.Nomad, "")
	api, err := client.NewSource(client.Settings{}, client.Settings{Address: s.address}, "").Nomad()
	must(t, err)
	must(t, s.Await(t.Context(), "Nomad", func() error { return devcluster.ServerReady(api) }))
	for range 300 {
		ctx, cancel := context.WithCancel(t.Context())
		events, err := api.EventStream().Stream(ctx, map[nomad.Topic][]string{nomad.TopicJob: {"quiet"}}, 1, &nomad.QueryOptions{})
		must(t, err)
		cancel()
		for range events {
		}
	}
}

// The server stands for a Consul that is too busy to answer, and counts each request until it does.
func TestRequestsThatWereGivenUpStillCount(t *testing.T) {
	t.Parallel()
	var arrived atomic.Int32
	catchUp := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		arrived.Add(1)
		<-catchUp
		_, _ = w.Write([]byte(`"leader"`))
	}))
	defer server.Close()
	member, err := client.NewSource(client.Settings{Address: server.URL}, client.Settings{}, filepath.Join(t.TempDir(), "quota")).Consul()
	must(t, err)
	ask := func(patience time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		_, err := member.Status().LeaderWithQueryOptions((&consul.QueryOptions{}).WithContext(ctx))
		return err
	}
	for range 80 {
		_ = ask(25 * time.Millisecond)
	}
	if got := arrived.Load(); got > 3+52 {
		t.Errorf("%d requests are at the server, which is more than a process has slots for", got)
	}
	close(catchUp)
	must(t, ask(time.Minute))
}
