package client

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"nomad-driver-elastic/internal/base/hostname"
)

const unixScheme = "unix"

// ownPages matches the end of an address that was copied from a browser or from a request.
var ownPages = regexp.MustCompile(`(?s)/+(ui(/.*)?|v1/*)?$`)

// parseAddress reads the address of Nomad or Consul as people type it. field names it in an error.
func parseAddress(field, typed string, secure bool) (*url.URL, error) {
	text := strings.TrimSpace(typed)
	if !strings.Contains(text, "://") {
		text = "http://" + text
		if secure {
			text = "https" + strings.TrimPrefix(text, "http")
		}
	}
	address, err := url.Parse(text)
	if err != nil {
		err = errors.Unwrap(err)
	} else if address.Scheme != unixScheme {
		err = checkHTTP(address)
		address.Path, address.RawPath = ownPages.ReplaceAllString(address.Path, ""), ""
		address.RawQuery, address.Fragment = "", ""
	}
	if err != nil {
		return nil, fmt.Errorf("%s = %q: %w", field, typed, err)
	}
	return address, nil
}

func checkHTTP(address *url.URL) error {
	if address.Scheme != "http" && address.Scheme != "https" {
		return errors.New("want http://, https:// or unix://")
	}
	if port := address.Port(); port != "" {
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return errors.New("want a port from 1 to 65535")
		}
	}
	host := address.Hostname()
	if _, err := netip.ParseAddr(host); err == nil || hostname.Valid(host) {
		return nil
	}
	// ":8500" means this machine.
	if host == "" && address.Port() != "" {
		return nil
	}
	return errors.New("want an IP address or a host name, and a port")
}
