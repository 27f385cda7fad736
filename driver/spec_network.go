package driver

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

const (
	hostResolvConf = "/etc/resolv.conf"
	// upstreamResolvConf names the servers behind systemd-resolved's stub.
	upstreamResolvConf = "/run/systemd/resolve/resolv.conf"
)

// taskNetwork translates the group's network block. readFile reads the host's files.
func taskNetwork(task *pb.TaskConfig, readFile func(string) ([]byte, error)) (network sandbox.Network, err error) {
	isolation, dns := task.GetNetworkIsolationSpec(), task.GetDns()
	network.Namespace = isolation.GetPath()
	// Workers tell each other the port that they listen on, so it must be the same outside.
	if network.Namespace != "" && !slices.ContainsFunc(task.GetResources().GetPorts(), func(port *pb.PortMapping) bool {
		return port.GetTo() <= 0 || port.GetTo() == port.GetValue()
	}) {
		return network, errors.New(`peers cannot reach a member in a bridge network without mapped ports; ` +
			`give the network one port block for each worker and one more, without "to"`)
	}
	if hosts := isolation.GetHosts(); hosts.GetHostname() != "" && hosts.GetAddress() != "" {
		if err := checkWords("hostname", hosts.GetHostname(), hosts.GetAddress()); err != nil {
			return network, err
		}
		network.Hosts = fmt.Sprintf("127.0.0.1 localhost\n::1 localhost\n%s %s\n", hosts.GetAddress(), hosts.GetHostname())
	}

	wanted := resolver{dns.GetServers(), dns.GetSearches(), dns.GetOptions()}
	if wanted.String() == "" && network.Namespace == "" {
		return network, nil
	}
	if err := checkWords("dns", slices.Concat(wanted.servers, wanted.searches, wanted.options)...); err != nil {
		return network, err
	}
	host, err := readResolver(readFile, hostResolvConf)
	if err != nil {
		return network, err
	}
	result := host
	// A server on the host's loopback is out of reach from another namespace.
	if network.Namespace != "" && !slices.ContainsFunc(host.servers, isRemote) {
		upstream, err := readResolver(readFile, upstreamResolvConf)
		if err != nil {
			return network, err
		}
		result = result.overlaid(upstream)
	}
	if result = result.overlaid(wanted); result.String() != host.String() {
		network.ResolvConf = result.String()
	}
	return network, nil
}

func checkWords(field string, words ...string) error {
	for _, word := range words {
		if word == "" || strings.ContainsFunc(word, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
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

func readResolver(readFile func(string) ([]byte, error), path string) (resolver, error) {
	text, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return parseResolver(string(text)), err
}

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
