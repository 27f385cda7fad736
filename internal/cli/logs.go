package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cli/display"
	"nomad-driver-elastic/internal/cli/logs"
	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

type logsCommand struct {
	filter        logs.Filter
	tail          int
	follow, cause bool
	out, errs     *console
}

func newLogsCommand(t target) *cobra.Command {
	var l logsCommand
	cmd := &cobra.Command{
		Use:               "logs JOB",
		Short:             "Show the output of all ranks, by generation and rank",
		Args:              arguments(1),
		ValidArgsFunction: t.completeJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			l.out, l.errs = newConsole(cmd.OutOrStdout()), newConsole(cmd.ErrOrStderr())
			switch {
			case slices.ContainsFunc(l.filter.Ranks, func(rank int) bool { return rank < 0 }):
				return fmt.Errorf("--rank %d: ranks count from 0", slices.Min(l.filter.Ranks))
			case cmd.Flags().Changed("generation") && l.filter.Generation == 0:
				return errors.New("--generation 0: generations count from 1")
			case l.tail < 0:
				return fmt.Errorf("--tail %d: want a number of lines", l.tail)
			case cmd.Flags().Changed("tail"):
				l.filter.Tail = &l.tail
			}
			cluster, id, err := t.job(args[0], "")
			if err != nil {
				return err
			}
			return l.run(cmd.Context(), cluster, id)
		},
	}
	flags := cmd.Flags()
	flags.IntSliceVarP(&l.filter.Ranks, "rank", "r", nil, "show only these ranks, such as 0 or 0,5")
	flags.Uint64VarP(&l.filter.Generation, "generation", "g", 0, "show only this generation")
	flags.IntVar(&l.tail, "tail", 0, "begin with only the last `N` lines of each worker")
	flags.BoolVarP(&l.follow, "follow", "f", false, "go on until the job ends")
	flags.BoolVar(&l.cause, "cause", false, "show the worker that failed first in the latest failure")
	for _, other := range []string{"rank", "generation", "follow"} {
		cmd.MarkFlagsMutuallyExclusive("cause", other)
	}
	return cmd
}

func (l *logsCommand) run(ctx context.Context, cluster *remote.Cluster, id store.JobID) error {
	if l.cause {
		return l.showCause(ctx, cluster, id)
	}
	// The files are Nomad's, so they can be read while Consul is away.
	facts, err := cluster.NomadFacts(ctx, id)
	if err != nil {
		return err
	}
	if facts.Keys, err = cluster.Snapshot(ctx, id); err != nil {
		facts.Keys = &run.Snapshot{}
		l.errs.say("Warning: earlier runs may be mixed in, as %v", err)
	}
	if record := facts.Run(); record != nil && !l.follow && l.filter.Generation > record.Generation.Number {
		return fmt.Errorf("--generation %d: the latest is %d", l.filter.Generation, record.Generation.Number)
	}
	printer := l.out.linePrinter(l.filter.Generation == 0)
	complete := true
	reader := logs.Reader{Client: cluster.Nomad, Filter: l.filter, Emit: printer.print, Warn: func(warning string) {
		complete = false
		l.errs.say("Warning: %s", warning)
	}}
	for {
		if err := cmp.Or(reader.Read(ctx, facts), printer.Flush()); err != nil {
			return err
		}
		if !l.follow || endedForGood(ctx, cluster, facts) || !wake.Sleep(ctx, reader.Pause()) {
			break
		}
		switch fresh, err := cluster.NomadFacts(ctx, id); {
		case errors.Is(err, remote.ErrNoJob):
			return nil
		case err != nil:
			l.errs.news("Warning: " + err.Error())
		default:
			fresh.Keys, facts = facts.Keys, fresh
		}
	}
	if !complete {
		return errors.New("the output is incomplete")
	}
	if printer.lines == 0 {
		l.errs.say("No worker of job %s has written a matching line.", id.Job)
	}
	return nil
}

// endedForGood tells the end of a job from its yielding to another, which Nomad cannot.
func endedForGood(ctx context.Context, cluster *remote.Cluster, facts *remote.Facts) bool {
	if facts.Ended() {
		facts.Yield, _ = cluster.Yield(ctx, facts.ID, facts.Job) // without Consul, Nomad's word stands
	}
	return facts.Ended()
}

// showCause ends with the verdict and the excerpt in the record, which outlasts the log.
func (l *logsCommand) showCause(ctx context.Context, cluster *remote.Cluster, id store.JobID) error {
	facts, err := cluster.Facts(ctx, id)
	if err != nil {
		return err
	}
	status := report.Of(facts, time.Now())
	failure := status.LastFailure
	if failure == nil {
		return fmt.Errorf("no worker of job %q is known to have failed; %s", id.Job, display.Sentence(status))
	}
	l.filter.Alloc, l.filter.Generation, l.filter.Ranks = failure.Alloc, failure.Generation, []int{failure.Rank}
	printer := l.out.linePrinter(false)
	reader := logs.Reader{Client: cluster.Nomad, Filter: l.filter, Emit: printer.print, Warn: func(warning string) { l.errs.say("Warning: %s", warning) }}
	if err := cmp.Or(reader.Read(ctx, facts), facts.NomadErr); err != nil {
		l.errs.say("Warning: the worker's log cannot be read: %v", err)
	}
	return cmp.Or(printer.Flush(), l.out.write(l.out.Failure(failure)))
}
