package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/testimage"
)

const (
	ownNetworkVariable = "ELASTIC_E2E_OWN_NETWORK"
	ownIPv4, ownIPv6   = "192.0.2.1", "2001:db8::1"
)

// inOwnNetwork reports whether this is the run of the test that has a network to itself, with ownIPv4 and ownIPv6 on
// the interface "lan". If not, it makes that run. Bridge mode edits the firewall, which must not be the host's.
func inOwnNetwork(t *testing.T) bool {
	needRoot(t)
	needProgram(t, "ip")
	if os.Getenv(ownNetworkVariable) == "" {
		cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), ownNetworkVariable+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return false
	}
	// Nomad and the CNI plugins keep their records in /run and /var/lib.
	for _, dir := range []string{"/run", "/var/lib"} {
		must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	}
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader(fmt.Sprintf(`link set lo up
		link add lan type veth peer name switch
		address add %s/24 dev lan
		address add %s/64 dev lan nodad
		link set switch up
		link set lan up`, ownIPv4, ownIPv6))
	if output, err := ip.CombinedOutput(); err != nil {
		t.Fatalf("ip: %v\n%s", err, output)
	}
	return true
}

func cniDir(t *testing.T) string {
	for _, dir := range []string{"/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"} {
		if _, err := os.Stat(filepath.Join(dir, "bridge")); err == nil {
			return dir
		}
	}
	unavailable(t, "this test needs the CNI plugins")
	return ""
}

// greetMaster has rank 0 hear from rank 1 at the address and port that both were given.
const greetMaster = `
import os, socket, time
address, port = os.environ["ELASTIC_MASTER_ADDR"], int(os.environ["ELASTIC_MASTER_PORT"])
print("interfaces", *sorted(name for _, name in socket.if_nameindex()), open("/etc/resolv.conf").read().split()[:2])
if os.environ["ELASTIC_RANK"] == "0":
    peer, _ = socket.create_server(("", port), family=socket.getaddrinfo(address, port)[0][0]).accept()
    print("heard", peer.recv(100).decode(), "at", address)
else:
    while True:
        try:
            socket.create_connection((address, port), timeout=2).sendall(b"rank 1")
            break
        except OSError:
            time.sleep(0.1)`

func TestBridgeNetworkAndIPv6(t *testing.T) {
	t.Parallel()
	needProgram(t, "iptables")
	cni := cniDir(t)
	if !inOwnNetwork(t) {
		return
	}
	c := privateCluster(t, devcluster.Options{Root: true, Clients: 2, EachClient: func(client *devcluster.Client, options *devcluster.ClientOptions) {
		options.Config = fmt.Sprintf("client {\nnetwork_interface = \"lan\"\ncni_path = %q\npreferred_address_family = %q\n}",
			cni, []string{"ipv4", "ipv6"}[client.Index])
	}})
	on := func(client int) string { return onClient(c.Clients[client].Name) }
	bridge := func(ports string) string {
		return on(0) + "network {\nmode = \"bridge\"\ndns { servers = [\"192.0.2.53\"] }\n" + ports + "\n}"
	}
	const twoPorts = "port \"a\" {}\nport \"b\" {}"

	t.Run("members meet through mapped ports", func(t *testing.T) {
		j := c.in(t).run(spec{Count: 2, Group: bridge(twoPorts), Interpreter: plainPython(t), Script: greetMaster})
		j.waitComplete(2)
		j.waitLog("interfaces eth0 lo ['nameserver', '192.0.2.53']", "heard rank 1 at "+ownIPv4)
	})
	t.Run("in an image", func(t *testing.T) {
		image, _, err := testimage.Python(t.Context(), plainPython(t), t.TempDir())
		must(t, err)
		reference := startRegistry(t, "").push("python:3", image)
		j := c.in(t).run(inImage(reference, greetMaster, spec{Count: 2, Group: bridge(twoPorts), Interpreter: "python3"}))
		j.waitComplete(2)
		j.waitLog("interfaces eth0 lo ['nameserver', '192.0.2.53']", "heard rank 1 at "+ownIPv4)
	})
	t.Run("refusals", func(t *testing.T) {
		for want, s := range map[string]spec{
			`framework = "torch" cannot work behind the mapped ports`: {Group: bridge(twoPorts), Framework: "torch"},
			"one port block for each worker":                          {Group: bridge("")},
			"needs 2 free ports":                                      {Group: bridge("port \"a\" {}")},
			`without "to"`:                                            {Group: bridge("port \"a\" { to = 8080 }\nport \"b\" { to = 8081 }")},
		} {
			j := c.in(t).run(s)
			j.waitFailed(1)
			j.waitEvent(want)
		}
	})
	t.Run("IPv6", func(t *testing.T) {
		j := c.in(t).run(spec{Count: 2, Group: on(1), Interpreter: plainPython(t), Script: greetMaster})
		j.waitComplete(2)
		j.waitLog("heard rank 1 at " + ownIPv6)
	})
}
