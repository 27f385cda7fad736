package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"nomad-driver-elastic/internal/cli/launch"
	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/store"
)

func newStopCommand(t target) *cobra.Command {
	var detach bool
	cmd := &cobra.Command{
		Use:               "stop JOB",
		Short:             "Stop a job, and wait for its workers to checkpoint",
		Args:              arguments(1),
		ValidArgsFunction: t.completeJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, id, err := t.job(args[0], "")
			if err != nil {
				return err
			}
			ctx, out := cmd.Context(), newConsole(cmd.OutOrStdout())
			facts, err := cluster.NomadFacts(ctx, id)
			if err != nil {
				return err
			}
			if err := stopJob(ctx, cluster, id); err != nil {
				return err
			}
			if err := launch.DeleteSecrets(ctx, cluster, facts.Job); err != nil {
				out.say("Warning: %v", err)
			}
			out.say("Stopping job %s. Its workers may checkpoint.", id.Job)
			if detach {
				return nil
			}
			if err := awaitAllocations(ctx, cluster, id); err != nil {
				return fmt.Errorf("job %q is stopping, but cannot be watched: %w", id.Job, err)
			}
			out.say("Job %s has stopped.", id.Job)
			return nil
		},
	}
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "do not wait")
	return cmd
}

func stopJob(ctx context.Context, cluster *remote.Cluster, id store.JobID) error {
	ctx, cancel := context.WithTimeout(ctx, remote.RequestTime)
	defer cancel()
	if _, _, err := cluster.Nomad.Jobs().Deregister(id.Job, false, remote.Write(ctx, id.Namespace)); err != nil {
		return fmt.Errorf("job %q could not be stopped: %w", id.Job, remote.NomadError(err, id.Namespace, "submit-job"))
	}
	return nil
}

func awaitAllocations(ctx context.Context, cluster *remote.Cluster, id store.JobID) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for changed := cluster.WatchJob(ctx, id); changed.Wait(ctx); {
		if allocs, err := cluster.Allocations(ctx, id); err != nil || !slices.ContainsFunc(allocs, nomadjob.Live) {
			return err
		}
	}
	return ctx.Err()
}
