package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"nomad-driver-elastic/internal/base/retry"
	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

// cleanAttempts is how often clean reads again when the run record changes under it.
const cleanAttempts = 5

type cleanCommand struct {
	paddle paddleFlags
	force  bool

	cluster  *remote.Cluster
	id       store.JobID
	askNomad bool
}

func newCleanCommand(t target) *cobra.Command {
	var c cleanCommand
	cmd := &cobra.Command{
		Use:   "clean JOB",
		Short: "Delete the keys that an ended job left in Consul",
		Long: `Deletes the job's keys, and no others. A job needs no cleaning to run again, and the driver collects old keys by itself.
Paddle's form works too: "elastic --elastic_server HOST:PORT --job_id JOB clean".`,
		Args:              arguments(0, 1),
		ValidArgsFunction: t.completeJob,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if c.cluster, c.id, err = c.paddle.connect(cmd, t, args); err != nil {
				return err
			}
			c.askNomad = len(args) > 0
			return c.run(cmd.Context(), newConsole(cmd.OutOrStdout()))
		},
	}
	cmd.Flags().BoolVar(&c.force, "force", false, "delete the keys of a live job too")
	c.paddle.register(cmd)
	return cmd
}

func (c *cleanCommand) run(ctx context.Context, out *console) error {
	backoff := retry.New(20*time.Millisecond, 200*time.Millisecond)
	for range cleanAttempts {
		facts, err := c.cluster.ConsulFacts(ctx, c.id)
		if err != nil {
			return err
		}
		if !c.force {
			if err := c.checkEnded(ctx, facts.Keys); err != nil {
				return err
			}
		}
		deleted, err := c.cluster.Keys(c.id).Delete(ctx, facts.Keys.Index)
		if err != nil {
			return c.cluster.ConsulError(err, "write")
		}
		if deleted {
			out.say("Deleted the keys under %s", c.id.Dir(c.cluster.Prefix))
			if store.Alive(facts.Keys) {
				out.say("The job's live members will put theirs back.")
			}
			return nil
		}
		backoff.Wait(ctx)
	}
	return errors.New("the run record keeps changing, so nothing was deleted; stop the job first")
}

func (c *cleanCommand) checkEnded(ctx context.Context, keys *run.Snapshot) error {
	if store.Alive(keys) {
		return fmt.Errorf("job %q has live members; stop it first, or use --force", c.id.Job)
	}
	if !c.askNomad {
		return nil
	}
	job, err := c.cluster.Job(ctx, c.id)
	if err != nil {
		return fmt.Errorf("whether the job has ended is unknown (--force skips the question): %w", err)
	}
	stage, err := c.cluster.Stage(ctx, c.id, job, keys)
	switch {
	case err != nil, stage.Ended():
		return err
	case stage == nomadjob.Yielded:
		return fmt.Errorf("job %q has only yielded to another, and will return; "+
			"stop it first, or use --force", c.id.Job)
	}
	return fmt.Errorf("job %q is %s in Nomad, and a later allocation would start the run afresh; "+
		"stop it first, or use --force", c.id.Job, *job.Status)
}
