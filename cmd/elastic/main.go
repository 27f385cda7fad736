// Command elastic shows, scales and debugs elastic jobs, and runs a local cluster.
package main

import (
	"os"

	"nomad-driver-elastic/internal/cli"
	"nomad-driver-elastic/internal/dev/devcluster"
)

func main() {
	devcluster.Init()
	os.Exit(cli.Main())
}
