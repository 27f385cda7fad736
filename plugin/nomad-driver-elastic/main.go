// Command nomad-driver-elastic is the task driver. It also runs itself as each task's agent, and as its helpers.
package main

import (
	"fmt"
	"os"

	"nomad-driver-elastic/driver"
	"nomad-driver-elastic/internal/agent"
	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/base/version"
	"nomad-driver-elastic/internal/host/image"
	"nomad-driver-elastic/internal/host/sandbox"
)

func main() {
	switch {
	case len(os.Args) < 2:
		driver.Serve()
	case os.Args[1] == api.Command:
		os.Exit(agent.Main())
	case os.Args[1] == image.Command:
		os.Exit(image.Main())
	case os.Args[1] == sandbox.ChargeCommand:
		os.Exit(sandbox.ChargeMain())
	case os.Args[1] == "--version":
		fmt.Println("nomad-driver-elastic", version.Version)
	default:
		fmt.Fprintln(os.Stderr, "This is a Nomad plugin: put it in the client's plugin_dir. Its only flag is --version.")
		os.Exit(2)
	}
}
