package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cli/display"
	"nomad-driver-elastic/internal/cli/launch"
	"nomad-driver-elastic/internal/cli/logs"
	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/store"
)

const (
	// exitInterrupted is what a shell reports for Ctrl-C.
	exitInterrupted = 130
	// lastLinesTime is how long the allocations of an ended run get to finish their logs.
	lastLinesTime = 15 * time.Second
)

// attachment is `elastic run` once it has submitted its job.
type attachment struct {
	cluster   *remote.Cluster
	job       *launch.Job
	id        store.JobID
	out, errs *console

	stopped bool
	// warmth is what was last said of preload.
	warmth string
	// progressAt is when a preparing member was last told of, or first seen.
	progressAt time.Time
	// overSince is when the job was first seen to be over, and zero while it is not.
	overSince time.Time
}

// follow shows the job's output and progress until it is over, and returns its result. When
// interrupted ends it stops the job, and calls release so that a second Ctrl-C ends the command.
func (a *attachment) follow(ctx, interrupted context.Context, release func()) error {
	context.AfterFunc(interrupted, release)
	printer := a.out.linePrinter(false)
	reader := logs.Reader{Client: a.cluster.Nomad, Emit: printer.print, Warn: func(warning string) { a.errs.say("Warning: %s", warning) }}
	// Ctrl-C cuts short a round that is slow, but not those that show the job's last lines.
	for round := interrupted; ; wake.Sleep(round, reader.Pause()) {
		if round.Err() != nil {
			if err := a.stop(ctx); err != nil {
				return err
			}
			round = ctx
			a.errs.say("Stopping job %s. Its workers may checkpoint; Ctrl-C again leaves them to it.", a.id.Job)
		}
		facts, err := a.cluster.Facts(round, a.id)
		if errors.Is(err, remote.ErrNoJob) {
			return fmt.Errorf("job %q was purged", a.id.Job)
		}
		if err != nil {
			if a.stopped {
				return exitError{fmt.Errorf("job %q was stopped; %w", a.id.Job, err), exitInterrupted}
			}
			if round.Err() == nil {
				a.errs.news("The job goes on unwatched for now: " + err.Error())
			}
			continue
		}
		if err := cmp.Or(reader.Read(round, facts), printer.Flush()); err != nil && round.Err() == nil {
			return fmt.Errorf("job %q goes on, but its output cannot be shown: %w", a.id.Job, err)
		}
		status := report.Of(facts, time.Now())
		if round.Err() == nil && a.finished(facts, &status) {
			release()
			return errors.Join(a.result(ctx, status), a.windUp(ctx, facts))
		}
		if !status.State.Over() && !a.stopped {
			a.errs.news(display.Sentence(status))
			if lines := display.Preparing(status); len(lines) > 0 && time.Since(a.progressAt) > linePace {
				if !a.progressAt.IsZero() {
					a.errs.say("Allocation %s", lines[0])
				}
				a.progressAt = time.Now()
			}
			if warmth := display.Warmth(status); warmth != "" && warmth != a.warmth {
				a.warmth = warmth
				a.errs.say("%s", warmth)
			}
		}
	}
}

// finished reports whether the job is over and its output complete.
func (a *attachment) finished(facts *remote.Facts, status *report.Job) bool {
	idle := facts.NomadErr == nil && !slices.ContainsFunc(facts.Allocs, nomadjob.Live)
	if failure := report.StartFailure(facts); failure != "" && idle && status.Generation == 0 && !a.stopped {
		// Nomad would only try the same again.
		status.State, status.Reason, status.ExitCode = report.Failed, failure, 1
	}
	if !status.State.Over() || (status.State == report.Stopped && !facts.Ended()) {
		a.overSince = time.Time{}
		return false
	}
	if a.overSince.IsZero() {
		a.overSince = time.Now()
		// A job that is just returning from a yield looks stopped in one reading.
		return idle && status.State != report.Stopped
	}
	return idle || time.Since(a.overSince) > lastLinesTime
}

func (a *attachment) result(ctx context.Context, status report.Job) error {
	switch {
	case status.State == report.Succeeded:
		a.errs.say("Job %s succeeded: %s.", a.id.Job, status.Reason)
		return nil
	case a.stopped:
		return exitError{fmt.Errorf("job %q was interrupted", a.id.Job), exitInterrupted}
	case status.State == report.Stopped:
		return fmt.Errorf("job %q did not finish: %s", a.id.Job, status.Reason)
	}
	// Nomad would go on replacing allocations that can only fail at once.
	if err := a.stop(ctx); err != nil {
		a.errs.say("Warning: %v", err)
	}
	if failure := status.LastFailure; failure != nil && failure.Generation == status.Generation {
		_ = a.errs.write(a.errs.Failure(failure)) // the error below says the most of it
	}
	return exitError{fmt.Errorf("job %q failed: %s", a.id.Job, status.Reason), min(max(status.ExitCode, 1), 255)}
}

func (a *attachment) stop(ctx context.Context) error {
	err := stopJob(ctx, a.cluster, a.id)
	a.stopped = err == nil
	return err
}
