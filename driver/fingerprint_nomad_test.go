package driver

import (
	"context"
	"errors"
	"net/url"
	"syscall"
	"testing"
	"time"

	"nomad-driver-elastic/internal/cluster/client"
)

func TestNomadHealth(t *testing.T) {
	refused := &url.Error{Err: syscall.ECONNREFUSED}
	slow := &url.Error{Err: context.DeadlineExceeded}
	type probe struct {
		second  int
		err     error
		healthy bool
	}
	for name, probes := range map[string][]probe{
		"a client that is starting":     {{0, refused, true}, {5, nil, true}},
		"a wrong address":               {{0, refused, true}, {21, refused, false}, {22, nil, true}},
		"an address that is silent":     {{21, slow, false}},
		"a wrong token":                 {{0, client.ErrRefused, false}},
		"a token that is being renewed": {{0, nil, true}, {5, client.ErrRefused, true}, {10, nil, true}},
		"a token that has expired":      {{0, nil, true}, {21, client.ErrRefused, false}},
		"servers that are away":         {{0, nil, true}, {60, slow, true}, {120, errors.New("no servers"), true}, {180, errors.New("rpc error: EOF"), true}},
	} {
		began := time.Now()
		health := newNomadHealth(began)
		for _, p := range probes {
			if err := health.judge(p.err, began.Add(time.Duration(p.second)*time.Second)); (err == nil) != p.healthy {
				t.Errorf("%s: at %d s the verdict is %v", name, p.second, err)
			}
		}
	}
}
