package driver

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin"
)

// taskNetwork translates the group's network block. The resolvers are the host's.
func taskNetwork(given nomadplugin.Network, host, upstream resolver) (network sandbox.Network, err error) {
	network.Namespace = given.Namespace
	if given.Namespace != "" && len(mappedPorts(given)) == 0 {
		return network, errors.New(`peers cannot reach a member in a bridge network without mapped ports; ` +
			`give the network one port block for each worker and one more, without "to"`)
	}
	if given.Hostname != "" && given.Address != "" {
		if err := checkWords("hostname", given.Hostname, given.Address); err != nil {
			return network, err
		}
		network.Hosts = fmt.Sprintf("127.0.0.1 localhost\n::1 localhost\n%s %s\n", given.Address, given.Hostname)
	}

	if err := checkWords("dns", dnsWords(given.DNS)...); err != nil {
		return network, err
	}
	result := host
	if needsUpstreamResolver(given, host) {
		result = result.overlaid(upstream)
	}
	result = result.overlaid(resolver{given.DNS.Servers, given.DNS.Searches, given.DNS.Options})
	if result.String() != host.String() {
		network.ResolvConf = result.String()
	}
	return network, nil
}

// mappedPorts returns the ports at which peers can reach into a bridge network. Workers tell each
// other the port that they listen on, so it must be the same outside.
func mappedPorts(network nomadplugin.Network) (ports []int) {
	for _, port := range network.Ports {
		if network.Namespace != "" && (port.To <= 0 || port.To == port.Number) {
			ports = append(ports, port.Number)
		}
	}
	return ports
}

func dnsWords(dns nomadplugin.DNS) []string {
	return slices.Concat(dns.Servers, dns.Searches, dns.Options)
}

// needsResolver reports whether the task's resolv.conf may have to differ from the host's.
func needsResolver(network nomadplugin.Network) bool {
	return network.Namespace != "" || len(dnsWords(network.DNS)) > 0
}

// needsUpstreamResolver reports whether the host's servers are all on its loopback, and the task cannot reach that.
func needsUpstreamResolver(network nomadplugin.Network, host resolver) bool {
	return network.Namespace != "" && !slices.ContainsFunc(host.servers, isRemote)
}

func checkWords(field string, words ...string) error {
	isBreak := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }
	for _, word := range words {
		if word == "" || strings.ContainsFunc(word, isBreak) {
			return fmt.Errorf("network %s %q: must be one word", field, word)
		}
	}
	return nil
}

func isRemote(server string) bool {
	address, err := netip.ParseAddr(server)
	return err == nil && !address.IsLoopback()
}

// resolver is the settings in a resolv.conf.
type resolver struct{ servers, searches, options []string }

func parseResolver(text string) (r resolver) {
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			r.servers = append(r.servers, words[1])
		case "search", "domain":
			r.searches = words[1:]
		case "options":
			r.options = append(r.options, words[1:]...)
		}
	}
	return r
}

// overlaid takes each setting from top, where top has it.
func (r resolver) overlaid(top resolver) resolver {
	pick := func(first, second []string) []string {
		if len(first) > 0 {
			return first
		}
		return second
	}
	return resolver{pick(top.servers, r.servers), pick(top.searches, r.searches), pick(top.options, r.options)}
}

func (r resolver) String() (text string) {
	for _, server := range r.servers {
		text += "nameserver " + server + "\n"
	}
	if len(r.searches) > 0 {
		text += "search " + strings.Join(r.searches, " ") + "\n"
	}
	if len(r.options) > 0 {
		text += "options " + strings.Join(r.options, " ") + "\n"
	}
	return text
}
