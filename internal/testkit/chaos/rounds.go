package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/testkit/chaos/check"
)

// patience is how long the job may take over anything before it counts as hung.
const patience = 3 * time.Minute

// round is a few faults that overlap. Then all are repaired, and the job must recover.
type round struct {
	check.Round
	repairs []repair
	hold    time.Duration
	// lost is a host whose outage lasts until the job has dropped its member.
	lost   *host
	lostAt time.Time
}

// disturb injects the faults, a round at a time.
func (r *rig) disturb(ctx context.Context, queue []planned) error {
	began, total := time.Now(), len(queue)
	for len(queue) > 0 {
		current := &round{Round: check.Round{Durable: r.durableStep(), Began: time.Now()}}
		for len(queue) > 0 && (len(current.Faults) == 0 || queue[0].joins) {
			if len(current.Faults) > 0 {
				time.Sleep(queue[0].pause)
			}
			err := r.inject(ctx, current, queue[0])
			if errors.Is(err, errNoMoment) {
				queue[0].retries++
				break
			}
			if errors.Is(err, errNoTarget) && len(current.Faults) > 0 {
				break // It opens the next round instead.
			}
			if err != nil {
				return fmt.Errorf("%s: %w", queue[0].kind, err)
			}
			queue = queue[1:]
		}
		err := r.settle(ctx, current)
		r.rounds = append(r.rounds, current.Round)
		if err != nil {
			return fmt.Errorf("after %v: %w", current.Faults, err)
		}
		fmt.Printf("%s %4d/%d  %v: training %.1f s after repair\n", current.Began.Format(time.TimeOnly),
			total-len(queue), total, current.Faults, current.Ended.Sub(current.Repaired).Seconds())
		r.showGenerations(ctx, current.Began)
	}
	var recoveries []time.Duration
	for _, round := range r.rounds {
		recoveries = append(recoveries, round.Ended.Sub(round.Repaired))
	}
	slices.Sort(recoveries)
	fmt.Printf("%d faults in %d rounds took %s. From repair to training: median %.1f s, longest %.1f s\n", total, len(r.rounds),
		time.Since(began).Round(time.Second), recoveries[len(recoveries)/2].Seconds(), slices.Max(recoveries).Seconds())
	r.showHits()
	return nil
}

func (r *rig) showGenerations(ctx context.Context, since time.Time) {
	snapshot, _, err := r.keys.ReadRun(ctx, 0)
	if err != nil || snapshot.Run == nil {
		return
	}
	for _, period := range snapshot.Run.History {
		if period.Began.After(since) {
			fmt.Printf("%s             generation %d of %d members, after a gap of %.1f s: %.80s\n",
				period.Began.Local().Format(time.TimeOnly), period.Generation, period.Members, period.Downtime.Seconds(), period.Reason)
		}
	}
}

func (r *rig) inject(ctx context.Context, current *round, fault planned) error {
	if fault.during != "" {
		return r.injectTimed(ctx, current, fault)
	}
	// One of a kind in a round keeps a quorum of Consul servers, and a resize from undoing the one before.
	if slices.ContainsFunc(current.Faults, func(f check.Fault) bool { return f.Kind == fault.kind }) {
		return errNoTarget
	}
	at := time.Now()
	var target *host
	var undo repair
	var err error
	switch fault.kind {
	case check.Scale:
		err = r.scale()
	case check.EditNP:
		err = r.editNP(ctx)
	case check.KillLeader:
		target, undo, err = r.killConsulLeader()
	default:
		err = errNoTarget
		for _, i := range fault.hosts {
			if errors.Is(err, errNoTarget) && !slices.ContainsFunc(current.Faults, func(f check.Fault) bool { return f.Host == r.hosts[i].name }) {
				err = r.hit(current, fault, r.hosts[i])
			}
		}
		return err
	}
	if err == nil {
		current.add(fault, target, at, undo)
	}
	return err
}

func (r *rig) hit(current *round, fault planned, target *host) error {
	at := time.Now()
	undo, err := r.injectOn(target, fault.kind)
	if err == nil {
		current.add(fault, target, at, undo)
	}
	return err
}

func (current *round) add(fault planned, target *host, at time.Time, undo repair) {
	done := check.Fault{Kind: fault.kind, At: at}
	if target != nil {
		done.Host = target.name
	}
	current.Faults = append(current.Faults, done)
	if undo != nil {
		current.repairs = append(current.repairs, undo)
	}
	if fault.untilLost && fault.kind.Total() {
		current.lost, current.lostAt = target, at
	} else if undo != nil {
		current.hold = max(current.hold, fault.hold)
	}
}

// settle lets the round's outages last, repairs them, and waits for training to go on.
func (r *rig) settle(ctx context.Context, current *round) error {
	defer func() { current.Ended = time.Now() }()
	var err error
	if current.lost != nil && r.hasWitness(current) {
		err = await(ctx, "the job to drop "+current.lost.name, func() error { return r.dropped(ctx, current.lost) })
		fmt.Printf("%s           %s was out of the job %.1f s after its fault\n", current.lostAt.Format(time.TimeOnly), current.lost.name, time.Since(current.lostAt).Seconds())
	} else {
		time.Sleep(current.hold)
	}
	for _, undo := range current.repairs {
		err = errors.Join(err, undo())
	}
	current.Repaired = time.Now()
	if err != nil {
		return err
	}
	return r.awaitRecovery(ctx, current.Repaired)
}

// hasWitness reports whether some member is sure to stay able to notice a loss.
func (r *rig) hasWitness(current *round) bool {
	return slices.ContainsFunc(r.hosts, func(h *host) bool {
		return len(h.agents()) > 0 && !slices.ContainsFunc(current.Faults, func(f check.Fault) bool {
			return f.Kind == check.Scale || f.Host == h.name && !f.Kind.Harmless()
		})
	})
}

func (r *rig) dropped(ctx context.Context, h *host) error {
	snapshot, _, err := r.keys.ReadRun(ctx, 0)
	if err != nil {
		return err
	}
	run := snapshot.Run
	for _, seat := range run.Generation.Seats {
		if seat.Node == h.name && (run.Incident == nil || !run.Incident.Judged && !slices.Contains(run.Incident.Lost, seat.Member)) {
			return fmt.Errorf("it still has its seat in %s", describe(run))
		}
	}
	return nil
}

// awaitRecovery waits until the cluster is whole and the job has trained, at its full size, after a moment.
func (r *rig) awaitRecovery(ctx context.Context, since time.Time) error {
	var broken error
	err := await(ctx, "the job to recover", func() error {
		snapshot, _, err := r.keys.ReadAll(ctx, 0)
		if err != nil {
			return err
		}
		record := snapshot.Run
		if record == nil {
			return errors.New("there is no run record")
		}
		if r.runID = cmp.Or(r.runID, record.ID); record.ID != r.runID {
			broken = fmt.Errorf("guarantee 7: run %s gave way to a new one, %s", r.runID, record.ID)
			return nil
		}
		if record.Phase != run.Running || len(record.Generation.Seats) != min(r.count, r.npMax) || len(record.Doubted) > 0 || len(snapshot.Members) != r.count {
			return fmt.Errorf("with a count of %d and np up to %d, there are %d members and %s", r.count, r.npMax, len(snapshot.Members), describe(record))
		}
		if err := check.Training(r.shared("journals"), record.Generation.Number, since); err != nil {
			return fmt.Errorf("%w in %s", err, describe(record))
		}
		return r.whole()
	})
	return errors.Join(err, broken)
}

func (r *rig) whole() error {
	agents := 0
	for _, h := range r.hosts {
		if err := errors.Join(h.ready(), devcluster.ConsulReady(r.consul, h.name)); err != nil {
			return err
		}
		agents += len(h.agents())
	}
	if agents != r.count {
		return fmt.Errorf("there are %d agents for a count of %d", agents, r.count)
	}
	for _, h := range r.consulServers {
		if err := errors.Join(devcluster.ConsulReady(r.consul, h.name), devcluster.Listening(h.address+":8300")); err != nil {
			return err
		}
	}
	return nil
}

func describe(record *run.Run) string {
	return fmt.Sprintf("generation %d of %d members (%s, waiting %q, incident %+v, doubted %v, result %q)",
		record.Generation.Number, len(record.Generation.Seats), record.Phase, record.Waiting, record.Incident, record.Doubted, record.Result)
}

func await(ctx context.Context, what string, ready func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		err := ready()
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %s for %s: %w", patience, what, err)
		}
	}
}
