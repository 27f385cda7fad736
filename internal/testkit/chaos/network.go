package main

import (
	"fmt"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

// The network is one bridge with no route out. This program and the Nomad server are on the bridge itself.
const (
	subnet        = "10.77.0."
	bridgeAddress = subnet + "1"
)

func runTool(input string, argv ...string) error {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(argv, " "), err, output)
	}
	return nil
}

func makeBridge() error {
	// ip keeps its namespaces under /run.
	if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mounting a private /run: %w", err)
	}
	return runTool("link set lo up\nlink add br0 type bridge\naddr add "+bridgeAddress+"/24 dev br0\nlink set br0 up\n", "ip", "-batch", "-")
}

func (h *host) netnsPath() string { return "/run/netns/" + h.name }

func (h *host) plugIn() error {
	outside := fmt.Sprintf("netns add %[1]s\nlink add %[1]s type veth peer name eth0 netns %[1]s\nlink set %[1]s master br0 up\n", h.name)
	if err := runTool(outside, "ip", "-batch", "-"); err != nil {
		return err
	}
	return runTool("link set lo up\naddr add "+h.address+"/24 dev eth0\nlink set eth0 up\n", "ip", "-netns", h.name, "-batch", "-")
}

// cutOff silently drops all packets between the host and some addresses.
func (h *host) cutOff(addresses ...string) error {
	return runTool(fmt.Sprintf(`table ip cut {
		chain in { type filter hook input priority 0; iifname "eth0" ip saddr { %[1]s } drop; }
		chain out { type filter hook output priority 0; oifname "eth0" ip daddr { %[1]s } drop; }
	}`, strings.Join(addresses, ", ")), "ip", "netns", "exec", h.name, "nft", "-f", "-")
}

func (h *host) reconnect() error {
	return runTool("", "ip", "netns", "exec", h.name, "nft", "delete", "table", "ip", "cut")
}
