// Package cli is the elastic command. Each subcommand is one file; the packages below do the work.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"nomad-driver-elastic/internal/base/printable"
	"nomad-driver-elastic/internal/base/version"
	"nomad-driver-elastic/internal/cli/launch"
)

// exitError ends the command with a code other than 1.
type exitError struct {
	error
	code int
}

// Main runs the command line and returns the exit code.
func Main() int {
	err := newRootCommand().ExecuteContext(context.Background())
	if err == nil {
		return 0
	}
	for line := range strings.Lines("Error: " + err.Error()) {
		fmt.Fprintln(os.Stderr, printable.Line(strings.TrimSuffix(line, "\n")))
	}
	if exit := (exitError{}); errors.As(err, &exit) {
		return exit.code
	}
	return 1
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "elastic",
		Short:         "See, scale and debug elastic training jobs on Nomad",
		Version:       version.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.SetGlobalNormalizationFunc(launch.NormalizeFlag)
	target := newTarget(root.PersistentFlags())
	root.AddCommand(
		newStatusCommand(target), newLogsCommand(target), newScaleCommand(target), newCleanCommand(target),
		newRunCommand(target), newStopCommand(target), newFetchCommand(target), newDoctorCommand(target), newDevCommand(),
	)
	return root
}

// arguments accepts the given numbers of arguments, and shows the usage line for any other.
func arguments(counts ...int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		for _, count := range counts {
			if len(args) == count {
				return nil
			}
		}
		return usageError(cmd)
	}
}

func usageError(cmd *cobra.Command) error { return errors.New("usage: " + cmd.UseLine()) }
