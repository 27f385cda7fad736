package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// locate fills in how peers reach the member.
func (d *driver) locate(ctx context.Context, spec *api.Spec, s *settings, task *pb.TaskConfig) (err error) {
	config := &spec.Task.Config
	address := config.Address
	if config.Interface != "" {
		if address, err = interfaceAddress(config.Interface); err != nil {
			return fmt.Errorf("interface = %q: %w", config.Interface, err)
		}
	}
	spec.Task.Bridged = spec.Sandbox.Network.Namespace != ""
	for _, port := range task.GetResources().GetPorts() {
		address = cmp.Or(address, port.GetHostIp())
		// Workers tell each other the port that they listen on, so it must be the same outside.
		if spec.Task.Bridged && (port.GetTo() <= 0 || port.GetTo() == port.GetValue()) {
			spec.MappedPorts = append(spec.MappedPorts, int(port.GetValue()))
		}
	}
	if address == "" {
		if err := d.askNomad(ctx, s, task, func(ctx context.Context, client *nomad.Client) (err error) {
			address, err = nomadjob.NodeAddress(ctx, client, task.GetNamespace(), task.GetNodeId())
			return err
		}); err != nil {
			return err
		}
	}
	if address == "" {
		return errors.New("the Nomad client advertises no address; set address or interface")
	}
	spec.Task.Address = address
	if !spec.Task.Bridged {
		spec.Task.Interface = cmp.Or(config.Interface, interfaceOf(address))
	}
	return nil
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
	return addresses[max(slices.IndexFunc(addresses, func(ip net.IP) bool { return ip.To4() != nil }), 0)].String(), nil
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
