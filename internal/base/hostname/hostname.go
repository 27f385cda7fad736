// Package hostname tells a host's name from a mistyped address.
package hostname

import "regexp"

var (
	labels = regexp.MustCompile(`^\w[\w-]*(\.\w[\w-]*)*\.?$`)
	// No top-level domain is a number, so this is an IP address with a mistake in it.
	endsInNumber = regexp.MustCompile(`(^|\.)\d+\.?$`)
)

// Valid reports whether a resolver could know the name.
func Valid(name string) bool { return labels.MatchString(name) && !endsInNumber.MatchString(name) }
