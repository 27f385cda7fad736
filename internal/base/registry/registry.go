// Package registry holds what the plugin and the command share of talking to an OCI registry.
package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// ErrRefused and ErrUnknown are the answers that asking again would not change.
var (
	ErrRefused = errors.New("the registry refused the login")
	ErrUnknown = errors.New("the registry has no such repository, tag or digest")
)

// Options are those of every request.
func Options(ctx context.Context, logins authn.Keychain) []remote.Option {
	return []remote.Option{
		remote.WithContext(ctx), remote.WithAuthFromKeychain(logins), remote.WithTransport(secureOnly{remote.DefaultTransport}),
	}
}

// LoginKey is where a Docker config has a registry's login. Docker Hub's is not under its host.
func LoginKey(host string) string {
	if host == name.DefaultRegistry {
		return authn.DefaultAuthKey
	}
	return host
}

// secureOnly keeps logins off the wire. The library would also speak plain HTTP to any private address.
type secureOnly struct{ http.RoundTripper }

func (t secureOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	host := request.URL.Hostname()
	if address, _ := netip.ParseAddr(host); request.URL.Scheme != "https" && host != "localhost" && !address.IsLoopback() {
		return nil, errors.New("only a registry on loopback may speak plain HTTP")
	}
	return t.RoundTripper.RoundTrip(request)
}

// Explain says what a registry's answer means. Any other error stays as it is.
func Explain(err error) error {
	answer, ok := errors.AsType[*transport.Error](err)
	switch {
	case !ok:
	case answer.StatusCode == http.StatusUnauthorized, answer.StatusCode == http.StatusForbidden:
		// Most registries do not let a stranger know which repositories they have.
		return fmt.Errorf("%w, or has no such repository (HTTP %d)", ErrRefused, answer.StatusCode)
	case answer.StatusCode == http.StatusNotFound:
		return ErrUnknown
	}
	return err
}
