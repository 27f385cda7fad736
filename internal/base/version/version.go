// Package version holds the release that the binaries were built from.
package version

// Version is replaced by the linker in release builds.
var Version = "0.1.0"
