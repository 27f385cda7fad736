// The e2e suite adds this file to both plugins when it builds them with the race detector.

package main

import (
	"os"
	"syscall"
)

// raceOptions is set by the linker.
var raceOptions string

// The detector reads GORACE before any Go code runs, and an agent inherits no environment.
// So a process that lacks the options starts again with them.
func init() {
	if os.Getenv("GORACE") == raceOptions {
		return
	}
	if err := os.Setenv("GORACE", raceOptions); err != nil {
		panic(err)
	}
	panic(syscall.Exec("/proc/self/exe", os.Args, os.Environ()))
}
