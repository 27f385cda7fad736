package client

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
)

// Kind is what an error from Nomad or Consul means.
type Kind string

// The kinds. No other package looks at the status code or the text of such an error.
const (
	// Other is any error that has no kind of its own. The request may have taken effect.
	Other Kind = "other"

	// Unreachable means that no reply came. The request may have taken effect.
	Unreachable Kind = "unreachable"
	// TLSFailed means that one side did not accept the other's certificate.
	TLSFailed Kind = "TLS failed"
	// TLSRequired means that plain HTTP was sent to an HTTPS port.
	TLSRequired Kind = "TLS required"
	// NoLeader means that the agent answered, but has no server that leads.
	NoLeader Kind = "no leader"
	// TooManyRequests means that a limit on connections or requests was reached.
	TooManyRequests Kind = "too many requests"

	// Denied means that the token is unknown, or lacks a permission.
	Denied Kind = "denied"
	// Invalid means that the request was turned down for its content, and changed nothing.
	Invalid Kind = "invalid"
	// BadKey means that Consul does not take a key's name.
	BadKey Kind = "bad key"
	// Conflict means that the job's modify index is not the one that the request named.
	Conflict Kind = "conflict"

	// JobGone means that Nomad itself said that it has no such job.
	JobGone Kind = "job gone"
	// NoNamespace means that Nomad has no such namespace.
	NoNamespace Kind = "no namespace"
	// NoService means that the Consul agent has no such service instance.
	NoService Kind = "no service"
	// NoFile means that a path does not exist in an allocation's directory.
	NoFile Kind = "no file"
	// UnknownAllocation means that the allocation has been collected, or that the token may not see it.
	UnknownAllocation Kind = "unknown allocation"
	// NotFound is any other 404. It proves nothing, as it may come from a proxy or a wrong address.
	NotFound Kind = "not found"
)

// ErrRefused marks an error as Denied, for a caller that knows more than the reply says.
var ErrRefused = errors.New("permission denied")

// Refused reports whether Consul or Nomad turned a request down for its token.
func Refused(err error) bool { return KindOf(err) == Denied }

// KindOf says what the error of a request means, however it has been wrapped. For nil it returns "".
func KindOf(err error) Kind {
	if err == nil {
		return ""
	}
	if errors.Is(err, ErrRefused) {
		return Denied
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		// An alert from the other side has no exported type.
		if containsAny(request.Err.Error(), "tls:", "x509:") {
			return TLSFailed
		}
		return Unreachable
	}
	return kindOfReply(reply(err))
}

// Reason returns what Nomad or Consul said, without the status code and what callers have added.
func Reason(err error) string {
	_, body := reply(err)
	return body
}

// reply returns the status 0 for the errors of Consul's transactions, which carry none.
func reply(err error) (status int, body string) {
	if fromNomad, ok := errors.AsType[nomad.UnexpectedResponseError](err); ok {
		return fromNomad.StatusCode(), fromNomad.Body()
	}
	if fromConsul, ok := errors.AsType[consul.StatusError](err); ok {
		return fromConsul.Code, fromConsul.Body
	}
	// The wrapping may quote a job's name, which must not decide the kind.
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return 0, err.Error()
}

// kindOfReply needs the text, since an error that an agent passes on from a server is mostly a 500.
func kindOfReply(status int, body string) Kind {
	missing := status == http.StatusNotFound
	switch {
	case status == http.StatusForbidden, containsAny(body, "Permission denied", "ACL not found"):
		return Denied
	case status == http.StatusTooManyRequests,
		containsAny(body, "rate limit exceeded", "too many concurrent connections"):
		return TooManyRequests
	case containsAny(body, "No cluster leader", "No known Consul servers", "no servers"):
		return NoLeader
	case strings.Contains(body, "HTTP request to an HTTPS server"):
		return TLSRequired
	case strings.Contains(body, "invalid key name, keys should respect"):
		return BadKey
	case strings.Contains(body, nomad.RegisterEnforceIndexErrPrefix):
		return Conflict
	case strings.Contains(body, "Unknown allocation"):
		return UnknownAllocation
	case status != 0 && strings.Contains(body, "no such file or directory"):
		return NoFile
	case missing && body == "job not found":
		return JobGone
	case missing && strings.EqualFold(body, "namespace not found"):
		return NoNamespace
	case missing && strings.HasPrefix(body, "unknown service ID"):
		return NoService
	case missing:
		return NotFound
	case status == http.StatusBadRequest:
		return Invalid
	}
	return Other
}

func containsAny(text string, parts ...string) bool {
	for _, part := range parts {
		if strings.Contains(text, part) {
			return true
		}
	}
	return false
}
