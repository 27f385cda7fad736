package cli

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"nomad-driver-elastic/internal/cli/display"
	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/cli/resize"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

type scaleCommand struct {
	request resize.Request
	paddle  paddleFlags
	detach  bool
	timeout time.Duration

	cluster *remote.Cluster
	id      store.JobID
	out     *console
}

func newScaleCommand(t target) *cobra.Command {
	var s scaleCommand
	cmd := &cobra.Command{
		Use:   "scale JOB N|MIN:MAX",
		Short: "Set a job's np and its group's count, and wait for the new generation",
		Long: `Sets np, and sets the group's count to the most that np and the jobspec's scaling block allow.
Paddle's form, "elastic --elastic_server HOST:PORT --job_id JOB --np N scale", sets np alone and does not wait.`,
		Args:              arguments(0, 2),
		ValidArgsFunction: t.completeJob,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			s.out = newConsole(cmd.OutOrStdout())
			if s.cluster, s.id, err = s.paddle.connect(cmd, t, args); err != nil {
				return err
			}
			size := s.paddle.size()
			if len(args) > 0 {
				size = args[1]
			}
			if s.request.NP, err = run.ParseNP(size); err != nil {
				return fmt.Errorf("np = %q: %w", size, err)
			}
			switch {
			case cmd.Flags().Changed("count") && s.request.Count < 1:
				return fmt.Errorf("--count %d: want at least 1", s.request.Count)
			case s.timeout <= 0:
				return fmt.Errorf("--timeout %s: want a time above 0", s.timeout)
			case len(args) > 0:
				return s.scale(cmd.Context())
			case s.request.Count != 0 || s.request.Group != "":
				return errors.New("--count and --group need the form `elastic scale JOB N`; Paddle's changes no count")
			}
			return s.setKey(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&s.request.Role, "role", "", "the role to scale (default: the main one)")
	flags.StringVar(&s.request.Group, "group", "", "the group whose count changes, if the role has several")
	flags.IntVar(&s.request.Count, "count", 0, "the role's number of allocations; those above MAX are spares")
	flags.BoolVarP(&s.detach, "detach", "d", false, "do not wait for the new generation")
	flags.DurationVar(&s.timeout, "timeout", 10*time.Minute, "how long to wait for it")
	s.paddle.register(cmd)
	return cmd
}

func (s *scaleCommand) scale(ctx context.Context) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	facts, err := s.cluster.Facts(ctx, s.id)
	if err != nil {
		return err
	}
	plan, err := resize.NewPlan(facts, report.Of(facts, time.Now()), s.request)
	if err != nil {
		return err
	}
	if err := plan.Apply(ctx, s.cluster, s.id); err != nil {
		return err
	}
	s.out.say("Job %s: np is %s, and the count of group %s is %d (was %d).", s.id.Job, plan.NP, plan.Group, plan.To, plan.From)
	if s.detach {
		return nil
	}
	return s.wait(ctx, plan)
}

func (s *scaleCommand) wait(ctx context.Context, plan resize.Plan) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	for changed := s.cluster.WatchJob(ctx, s.id); changed.Wait(ctx); {
		facts, err := s.cluster.Facts(ctx, s.id)
		if errors.Is(err, remote.ErrNoJob) {
			return err
		}
		if err != nil {
			if ctx.Err() == nil {
				s.out.news(err.Error())
			}
			continue
		}
		status := report.Of(facts, time.Now())
		if status.State.Over() && facts.NomadErr == nil {
			return fmt.Errorf("the job ended first; %s", display.Sentence(status))
		}
		if s.out.news(display.Sentence(status)); plan.Reached(facts, status) {
			return nil
		}
	}
	why := "interrupted"
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		why = fmt.Sprintf("not there after %s", s.timeout)
	}
	return fmt.Errorf("%s, but np and the count stay set; last seen: %s", why, s.out.lastNews)
}

func (s *scaleCommand) setKey(ctx context.Context) error {
	facts, err := s.cluster.ConsulFacts(ctx, s.id)
	if err != nil {
		return err
	}
	plan, err := resize.KeyPlan(facts, report.Of(facts, time.Now()), s.request)
	if err != nil {
		return err
	}
	if err := plan.Apply(ctx, s.cluster, s.id); err != nil {
		return err
	}
	s.out.say("Job %s: np is %s (was %s).", s.id.Job, plan.NP, plan.Role.NP)
	if plan.Total < plan.NP.Least(plan.Role.Step) {
		s.out.say("Its count is only %d; `elastic scale %s %s` raises that too.", plan.Total, s.id.Job, plan.NP)
	}
	return nil
}
