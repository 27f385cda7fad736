package remote

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"nomad-driver-elastic/internal/cluster/client"
)

// Problem is a failed request to Nomad or Consul.
type Problem struct {
	What, Fix string
	cause     error
}

func (p *Problem) Error() string { return p.What + "; " + p.Fix }
func (p *Problem) Unwrap() error { return p.cause }

// NomadError explains an error from a request that needs a capability in a namespace.
func NomadError(err error, namespace, capability string) error {
	return NomadRuleError(err, fmt.Sprintf("namespace %q { capabilities = [%q] }", namespace, capability))
}

// NomadRuleError explains an error from a request that needs an ACL rule.
func NomadRuleError(err error, rule string) error {
	return explain(err, "Nomad", "NOMAD_ADDR", "NOMAD_TOKEN", rule)
}

// ConsulError explains an error from a request that needs "read" or "write" access to the keys.
func (c *Cluster) ConsulError(err error, access string) error {
	rule := fmt.Sprintf("key_prefix %q { policy = %q }", c.Prefix+"/", access)
	return explain(err, "Consul", "CONSUL_HTTP_ADDR", "CONSUL_HTTP_TOKEN", rule)
}

func explain(err error, program, addressVariable, tokenVariable, rule string) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	var what, fix string
	switch client.KindOf(err) {
	case client.Denied:
		what, fix = "refused the token", fmt.Sprintf("set %s to one with the policy %s", tokenVariable, rule)
	case client.Unreachable:
		what, fix = describeUnreachable(err), "check that it runs, and "+addressVariable
	case client.TLSFailed:
		what = describeUnreachable(err)
		fix = fmt.Sprintf("check %[1]s_CACERT, %[1]s_CLIENT_CERT and %[1]s_CLIENT_KEY", strings.ToUpper(program))
	case client.TLSRequired:
		what, fix = "expects TLS", "begin "+addressVariable+" with https://"
	case client.NoLeader:
		what, fix = "has no leader: "+client.Reason(err), "check that most of its servers run and reach each other"
	case client.TooManyRequests:
		what, fix = "is at a limit: "+client.Reason(err), "try again, or raise it in its limits block"
	default:
		return fmt.Errorf("%s: %w", program, err)
	}
	return &Problem{What: program + " " + what, Fix: fix, cause: err}
}

func describeUnreachable(err error) string {
	request, _ := errors.AsType[*url.Error](err)
	address := request.URL
	if parsed, err := url.Parse(address); err == nil {
		address = parsed.Scheme + "://" + parsed.Host
	}
	return fmt.Sprintf("at %s cannot be reached: %v", address, request.Err)
}
