package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"nomad-driver-elastic/internal/cli/display"
	"nomad-driver-elastic/internal/cli/launch"
	"nomad-driver-elastic/internal/cli/outputs"
	"nomad-driver-elastic/internal/cli/remote"
)

func newFetchCommand(t target) *cobra.Command {
	return &cobra.Command{
		Use:   "fetch JOB PATH...",
		Short: "Copy files that a job's workers wrote into this directory",
		Long: `Each PATH is a file or a directory, relative to the workers' directory, and gets the same place here.
Of a file that several members wrote, it takes the newest. It works until Nomad collects the allocations.`,
		ValidArgsFunction: t.completeJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return usageError(cmd)
			}
			paths, err := launch.OutputPaths(args[1:])
			if err != nil {
				return err
			}
			cluster, id, err := t.job(args[0], "")
			if err != nil {
				return err
			}
			facts, err := cluster.Facts(cmd.Context(), id)
			if err != nil {
				return err
			}
			finder, err := finderOf(cluster, facts)
			if err != nil {
				return err
			}
			return fetch(cmd.Context(), finder, paths, newConsole(cmd.ErrOrStderr()))
		},
	}
}

// finderOf leaves out the allocations of the job's earlier runs.
func finderOf(cluster *remote.Cluster, facts *remote.Facts) (*outputs.Finder, error) {
	var since time.Time
	if record := facts.Run(); record != nil {
		since = record.Began
	}
	return outputs.NewFinder(cluster.Nomad, facts, since)
}

// fetch brings all that it can, and fails if a path may be incomplete.
func fetch(ctx context.Context, finder *outputs.Finder, paths []string, errs *console) error {
	here, err := os.OpenRoot(".")
	if err != nil {
		return err
	}
	defer func() { _ = here.Close() }()
	var failures []error
	for _, path := range paths {
		files, err := finder.Find(ctx, path, func(string) bool { return false })
		if len(files) == 0 {
			failures = append(failures, errors.Join(fmt.Errorf("the workers wrote nothing at %q", path), err))
			continue
		} else if err != nil {
			// A member on a machine that died is the usual case, and its files are lost either way.
			errs.say("Warning: %s may be incomplete, as %v", path, err)
		}
		bar, total := errs.progressBar(), sizeOf(files)
		arrived := &byteCounter{report: func(done int64) { bar.show("Fetching", done, total) }}
		for _, file := range files {
			if err = finder.Fetch(ctx, file, here, arrived); err != nil {
				failures = append(failures, fmt.Errorf("%q could not be fetched: %w", file.Path, err))
				break
			}
		}
		bar.clear()
		if err == nil {
			errs.say("Fetched %s: %s, %s.", path, display.Count(len(files), "file"), humanize.IBytes(uint64(arrived.done)))
		}
	}
	return errors.Join(failures...)
}

func sizeOf(files []outputs.File) (size int64) {
	for _, file := range files {
		size += file.Size
	}
	return size
}

type byteCounter struct {
	done   int64
	report func(done int64)
}

func (c *byteCounter) Write(data []byte) (int, error) {
	c.done += int64(len(data))
	c.report(c.done)
	return len(data), nil
}
