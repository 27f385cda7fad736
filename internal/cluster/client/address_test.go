package client

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAddressesAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		"127.0.0.1:8500":                        "http://127.0.0.1:8500",
		"127.0.0.1:8500/":                       "http://127.0.0.1:8500",
		" HTTP://localhost:8500// \r\n":         "http://localhost:8500",
		"https://consul.lab:8501/ui/dc1/kv?x#y": "https://consul.lab:8501",
		"http://[::1]:4646/v1/":                 "http://[::1]:4646",
		"https://proxy.lab/consul/":             "https://proxy.lab/consul",
		":8500":                                 "http://:8500",
		"unix:///run/consul.sock":               "unix:///run/consul.sock",
		"10.0.0.300:8500":                       "want an IP address",
		"10.0.0:8500":                           "want an IP address",
		"http://":                               "want an IP address",
		"::1:8500":                              "invalid port",
		"consul.lab:85000":                      "want a port",
		"consul.lab:85OO":                       "invalid port",
		"tcp://consul.lab:8500":                 "want http://",
	} {
		address, err := parseAddress("FIELD", typed, false)
		if err == nil && address.String() != want || err != nil && (!strings.HasPrefix(err.Error(), "FIELD = ") || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q gave %v, %v; want %s", typed, address, err, want)
		}
	}
}

func TestACertificateMeansTLSAtTheDefaultAddress(t *testing.T) {
	t.Setenv("NOMAD_ADDR", "")
	if address, err := (Settings{CAFile: "ca.pem"}).nomadAddress(); err != nil || address.String() != "https://127.0.0.1:4646" {
		t.Errorf("got %v, %v", address, err)
	}
}

func TestAnotherServers404IsNoMissingKey(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	consul, err := Settings{Address: server.URL}.Consul()
	if err == nil {
		_, _, err = consul.KV().Get("elastic/default/train/run", nil)
	}
	if err == nil || !strings.Contains(err.Error(), server.URL) || !strings.Contains(err.Error(), "not Consul's API") {
		t.Errorf("got %v", err)
	}
}

func FuzzParseAddress(f *testing.F) {
	f.Add("https://consul.lab:8501/ui/dc1/")
	f.Add("[::1]:8500/")
	f.Fuzz(func(t *testing.T, typed string) {
		address, err := parseAddress("FIELD", typed, false)
		if err == nil && address.Scheme != unixScheme && (address.Host == "" || strings.HasSuffix(address.Path, "/")) {
			t.Errorf("%q gave %v", typed, address)
		}
	})
}
