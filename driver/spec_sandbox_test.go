package driver

import (
	"strings"
	"testing"

	"nomad-driver-elastic/internal/nomadplugin"
)

func TestMemoryMaxIsTheLimitAndMemoryTheReservation(t *testing.T) {
	for _, c := range []struct{ memoryMax, limit, reserved int64 }{{0, 100, 0}, {100, 100, 0}, {300, 300, 100}, {-1, 0, 100}} {
		got := taskLimits(nomadplugin.Resources{MemoryMB: 100, MemoryMaxMB: c.memoryMax})
		if got.MemoryBytes != c.limit<<20 || got.ReservedMemoryBytes != c.reserved<<20 {
			t.Errorf("memory_max = %d gave %+v", c.memoryMax, got)
		}
	}
}

func TestBidirectionalMountsAreRefused(t *testing.T) {
	_, err := taskMounts([]nomadplugin.Mount{{TaskPath: "/data", Propagation: "bidirectional"}})
	if err == nil || !strings.Contains(err.Error(), `propagation_mode = "bidirectional"`) {
		t.Errorf("got %v", err)
	}
}

func TestTaskResolver(t *testing.T) {
	const stub, plain = "# managed\nnameserver 127.0.0.53\nsearch lab\n", "nameserver 192.0.2.9\nsearch lab\n"
	type network = nomadplugin.Network
	bridged := network{Namespace: "/run/netns/alloc", Ports: []nomadplugin.Port{{Number: 20000}}}
	for name, c := range map[string]struct {
		host    string
		network network
		want    string
	}{
		"the host's network":   {stub, network{}, ""},
		"a reachable server":   {plain, bridged, ""},
		"a stub out of reach":  {stub, bridged, "nameserver 192.0.2.1\nsearch lab\n"},
		"a partial dns block":  {plain, network{DNS: nomadplugin.DNS{Options: []string{"ndots:2"}}}, plain + "options ndots:2\n"},
		"a line break in text": {plain, network{DNS: nomadplugin.DNS{Searches: []string{"a\nb"}}}, `network dns "a\nb": must be one word`},
	} {
		result, err := taskNetwork(c.network, parseResolver(c.host), parseResolver("nameserver 192.0.2.1"))
		got := result.ResolvConf
		if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func FuzzParseResolver(f *testing.F) {
	f.Add("nameserver ::1 # local\ndomain a\nsearch b c\noptions\noptions ndots:1")
	f.Fuzz(func(t *testing.T, text string) {
		once := parseResolver(text).String()
		if twice := parseResolver(once).String(); twice != once {
			t.Errorf("%q became %q", once, twice)
		}
	})
}
