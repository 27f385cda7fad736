package framework

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/core/run"
)

const (
	defaultStartPort = 6070
	maxPort          = 65535
)

// Static returns the only generation of a Paddle job that lists its members' addresses.
// As with Paddle's launcher, every member is taken to have as many workers as this one.
func Static(t Task) (g run.Generation, nodeRank int, err error) {
	block := t.Config.Paddle
	if block == nil || len(block.IPs) == 0 {
		return g, 0, errors.New("paddle.ips = []: static mode needs the address of every member")
	}
	ports, err := fixedPorts(block.StartPort, t.Workers)
	if err != nil {
		return g, 0, err
	}
	g = run.Generation{
		Number: 1, Reason: "paddle.ips lists the members",
		LeadPorts: map[string]int{t.Config.Role: ports[0]},
	}
	var ips []string
	for i, typed := range block.IPs {
		ip := strings.TrimSpace(typed)
		if parsed, err := netip.ParseAddr(ip); err != nil || !parsed.Is4() {
			return run.Generation{}, 0, fmt.Errorf("paddle.ips[%d] = %q: want an IPv4 address", i, typed)
		}
		if slices.Contains(ips, ip) {
			return run.Generation{}, 0, fmt.Errorf("paddle.ips[%d] = %q: it is listed twice, and two members cannot share ports", i, typed)
		}
		ips = append(ips, ip)
		g.Seats = append(g.Seats, run.Seat{
			Member: ip, Node: ip, Role: t.Config.Role, Address: ip,
			Workers: t.Workers, Ports: ports, DeviceType: t.Devices.Type,
		})
	}
	if nodeRank = slices.Index(ips, t.Address); nodeRank < 0 {
		return run.Generation{}, 0, fmt.Errorf("paddle.ips = %q: this member's address, %s, is not in the list; "+
			"constrain the group to those machines, or set address or interface", block.IPs, t.Address)
	}
	return g, nodeRank, nil
}

// StaticField is the jobspec field that lists the members.
const StaticField = "paddle.ips"

// StaticSetting returns the setting that fixes the members, if a task's config as Nomad stores it has one.
func StaticSetting(config map[string]any) string {
	blocks, _ := config["paddle"].([]any)
	for _, block := range blocks {
		if fields, ok := block.(map[string]any); ok && fields["ips"] != nil {
			return StaticField
		}
	}
	return ""
}

// inspectStatic refuses the settings that only a rendezvous could honour.
func inspectStatic(t Task) (Traits, error) {
	block, np := t.Config.Paddle, t.Config.Policy.NP
	switch members := len(block.IPs); {
	case t.Config.Role != paddleTrainer:
		return Traits{}, fmt.Errorf("role = %q: paddle.ips is for collective training, whose role is %q", t.Config.Role, paddleTrainer)
	case block.SortIP:
		return Traits{}, errors.New("paddle.sort_ip = true: paddle.ips already gives the order")
	case block.ElasticLevel != nil && *block.ElasticLevel != -1:
		return Traits{}, fmt.Errorf("paddle.elastic_level = %d: members listed in paddle.ips cannot agree on a restart; "+
			"use -1, or leave out ips", *block.ElasticLevel)
	case np.IsSet() && (np.Min != members || np.Max != members):
		return Traits{}, fmt.Errorf("np = %q: paddle.ips lists %d members", np, members)
	}
	_, _, err := Static(t)
	return Traits{Ports: t.Workers, Static: true, Tolerance: run.TolerateNothing, ToleranceSetting: StaticField}, err
}

// fixedPorts returns one port for each worker, counting from start_port.
func fixedPorts(startPort *int, workers int) ([]int, error) {
	first := defaultStartPort
	if startPort != nil {
		first = *startPort
	}
	if last := maxPort - workers + 1; first < 1 || first > last {
		return nil, fmt.Errorf("paddle.start_port = %d: want 1 to %d", first, last)
	}
	return sequence(first, workers), nil
}
