package driver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/nomadplugin"
)

// memberAddress returns the address at which peers reach the member.
func (d *driver) memberAddress(
	ctx context.Context, s *settings, task *nomadplugin.Task, config jobspec.Config,
) (string, error) {
	if config.Interface != "" {
		address, err := interfaceAddress(config.Interface)
		if err != nil {
			return "", fmt.Errorf("interface = %q: %w", config.Interface, err)
		}
		return address, nil
	}
	if config.Address != "" {
		return config.Address, nil
	}
	for _, port := range task.Network.Ports {
		if port.HostIP != "" {
			return port.HostIP, nil
		}
	}
	address, err := askNomad(ctx, d, s, task, nomadjob.NodeAddress, task.NodeID)
	if err == nil && address == "" {
		err = errors.New("the Nomad client advertises no address; set address or interface")
	}
	return address, err
}

// interfaceAddress returns an interface's first address that peers could dial, IPv4 before IPv6.
func interfaceAddress(name string) (string, error) {
	nic, err := net.InterfaceByName(name)
	if err != nil {
		return "", errors.New("this machine has no such interface")
	}
	addresses := slices.DeleteFunc(addressesOf(nic), net.IP.IsLinkLocalUnicast)
	if len(addresses) == 0 {
		return "", errors.New("it has no address")
	}
	firstIPv4 := slices.IndexFunc(addresses, func(ip net.IP) bool { return ip.To4() != nil })
	return addresses[max(firstIPv4, 0)].String(), nil
}

// interfaceOf returns the interface that holds an address, or "".
func interfaceOf(address string) string {
	ip := net.ParseIP(address)
	nics, _ := net.Interfaces()
	for _, nic := range nics {
		if (ip.IsLoopback() && nic.Flags&net.FlagLoopback != 0) || slices.ContainsFunc(addressesOf(&nic), ip.Equal) {
			return nic.Name
		}
	}
	return ""
}

func addressesOf(nic *net.Interface) (ips []net.IP) {
	addresses, _ := nic.Addrs()
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok {
			ips = append(ips, network.IP)
		}
	}
	return ips
}

// hasInfiniBand goes by the name, as NCCL does.
func hasInfiniBand() bool {
	nics, _ := net.Interfaces()
	return slices.ContainsFunc(nics, func(nic net.Interface) bool {
		return strings.HasPrefix(nic.Name, "ib") && nic.Flags&net.FlagRunning != 0 && len(addressesOf(&nic)) > 0
	})
}
