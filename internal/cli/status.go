package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cli/display"
	"nomad-driver-elastic/internal/cli/report"
)

// view is a reading of the cluster. It describes it as of any time: as a report, and laid out.
type view func(now time.Time, style display.Style) (any, string)

type statusCommand struct {
	watch, asJSON bool
	out, errs     *console
	read          func(context.Context) (view, error)
	changes       func(context.Context) wake.Signal
}

func newStatusCommand(t target) *cobra.Command {
	var s statusCommand
	cmd := &cobra.Command{
		Use:               "status [JOB]",
		Short:             "Show all jobs, or one with its ranks, restarts and what it waits for",
		Args:              arguments(0, 1),
		ValidArgsFunction: t.completeJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			s.out, s.errs = newConsole(cmd.OutOrStdout()), newConsole(cmd.ErrOrStderr())
			if err := s.aim(t, args); err != nil {
				return err
			}
			current, err := s.read(cmd.Context())
			if err != nil {
				return err
			}
			if s.watch {
				return s.follow(cmd.Context(), current)
			}
			return s.show(current)
		},
	}
	cmd.Flags().BoolVarP(&s.watch, "watch", "w", false, "show every change until Ctrl-C")
	cmd.Flags().BoolVar(&s.asJSON, "json", false, "write JSON; with --watch, one line for each change")
	return cmd
}

// aim sets what the command reads: one job, or all.
func (s *statusCommand) aim(t target, args []string) error {
	if len(args) == 0 {
		cluster, err := t.connect()
		s.changes = func(ctx context.Context) wake.Signal { return cluster.WatchAll(ctx) }
		s.read = func(ctx context.Context) (view, error) {
			listing, err := cluster.List(ctx)
			return func(now time.Time, style display.Style) (any, string) {
				list := report.OfAll(listing, now)
				return list, style.List(list)
			}, err
		}
		return err
	}
	cluster, id, err := t.job(args[0], "")
	s.changes = func(ctx context.Context) wake.Signal { return cluster.WatchJob(ctx, id) }
	s.read = func(ctx context.Context) (view, error) {
		facts, err := cluster.Facts(ctx, id)
		return func(now time.Time, style display.Style) (any, string) {
			job := report.Of(facts, now)
			return job, style.Job(job)
		}, err
	}
	return err
}

func (s *statusCommand) show(current view) error {
	value, text := current(time.Now(), s.out.Style)
	switch {
	case s.asJSON:
		text, err := encodeJSON(value, !s.watch)
		if err != nil {
			return err
		}
		return s.out.write(text)
	case s.watch:
		return s.out.redraw(text)
	}
	return s.out.write(text)
}

// follow outlasts outages. On a terminal it also redraws each second, to keep the times right.
func (s *statusCommand) follow(ctx context.Context, current view) error {
	changed := s.changes(ctx)
	fullScreen := s.out.redraws() && !s.asJSON
	var tick <-chan time.Time
	if fullScreen {
		tick = time.Tick(time.Second)
	}
	var readErr error
	for shown := ""; ; {
		var err error
		switch {
		case readErr != nil && fullScreen:
			err = s.out.redraw(s.out.Paint(display.Red, "Error: "+readErr.Error()))
		case readErr != nil:
			shown = ""
			s.errs.news("Error: " + readErr.Error())
		default:
			// As of a fixed time, two readings differ only if something has happened.
			value, _ := current(time.Time{}, display.Style{})
			var state string
			if state, err = encodeJSON(value, false); err == nil && (fullScreen || state != shown) {
				shown, s.errs.lastNews = state, ""
				err = s.show(current)
			}
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		case <-changed:
			current, readErr = s.read(ctx)
		}
	}
}

// encodeJSON also escapes the control characters that JSON allows but a terminal obeys.
func encodeJSON(value any, indent bool) (string, error) {
	var encoded, safe strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if indent {
		encoder.SetIndent("", "  ")
	}
	err := encoder.Encode(value)
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String(), err
}
