// Package cli is the elastic command.
package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"nomad-driver-elastic/internal/version"
)

// Main runs the command line and returns the exit code.
func Main() int {
	root := &cobra.Command{
		Use:           "elastic",
		Short:         "See, scale and debug elastic training jobs on Nomad",
		Version:       version.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newDevCommand())
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		return 1
	}
	return 0
}
