package state

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"nomad-driver-elastic/internal/base/retry"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/run"
)

const (
	// Where a crash loses all since the last snapshot, they take a hundredth of the time.
	exposedPause, exposedPauseFactor = time.Second, 100
	// Elsewhere they are only there to fall back on.
	rescuablePause, rescuablePauseFactor = time.Minute, 500
	// Every member talks to node rank 0 in each round.
	pausePerMember = 20 * time.Millisecond
	// askTimeout bounds how long workers wait at their gates for an aim.
	askTimeout = 5 * time.Second
	// quietFor is how long node rank 0 may be out of reach before that is an event. It is usually just lost.
	quietFor = 30 * time.Second
)

// takeSnapshots has all ranks save at one step, round after round.
func (g *Generation) takeSnapshots(ctx context.Context) {
	var described call
	var samples vote
	if !g.await(ctx, func() bool {
		workers := g.living(true)
		if len(workers) < g.Workers || slices.ContainsFunc(workers, func(w *worker) bool { return w.described == nil }) {
			return false
		}
		described = *workers[0].described
		samples = vote{Sample: described.Sample, LowestSample: described.Sample}
		for _, w := range workers {
			samples = samples.with(vote{Sample: w.described.Sample, LowestSample: w.described.Sample})
		}
		return true
	}) {
		return
	}
	exposed := !described.Rescuable || g.assignment.WorldSize() == 1
	if !described.Sharded {
		go g.warmWhenSettled(ctx, described.Body)
		go g.compareReplicas(ctx, samples)
	}
	// Shards may have one holder left, so their first snapshot is at once.
	pause := g.pauseAfter(vote{Exposed: exposed})
	if described.Sharded {
		pause = 0
	}
	for round := 1; wake.Sleep(ctx, pause); round++ {
		result, err := g.snapshot(ctx, round, described.Sharded, exposed)
		if pause = g.pauseAfter(result); err != nil && ctx.Err() == nil {
			slog.Warn("A snapshot of the state failed", "round", round, "error", err)
			pause = max(pause, askTimeout)
		}
	}
}

// compareReplicas warns of a model that is split over the ranks by hand, which would resume with the wrong weights.
func (g *Generation) compareReplicas(ctx context.Context, samples vote) {
	// Unlike machines round differently.
	const tolerance = 1e-4
	if all, err := g.agree(ctx, "replicas", &samples); err == nil && all.Sample-all.LowestSample > tolerance*all.Sample {
		g.sayOnce("replicas", "The ranks have different weights, which are not DTensors. After a change all of them get one rank's, "+
			"so do not use state for a model that is split by hand")
	}
}

func (g *Generation) warmWhenSettled(ctx context.Context, size int64) {
	for wake.Sleep(ctx, time.Second) {
		if !g.warming() {
			g.warm(size)
			return
		}
	}
}

func (g *Generation) pauseAfter(last vote) time.Duration {
	stall := time.Duration(last.Seconds * float64(time.Second))
	pause := max(rescuablePause, rescuablePauseFactor*stall)
	if last.Exposed {
		pause = max(exposedPause, exposedPauseFactor*stall)
	}
	if g.disk != nil {
		pause = min(pause, time.Until(g.persistAt()))
	}
	return max(pause, time.Duration(len(g.assignment.Seats))*pausePerMember)
}

func (k *Keeper) persistAt() time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.durable.at.Add(k.Settings.Every)
}

// snapshot is one round. Every member goes through the same ballots, so a veto ends it for all.
func (g *Generation) snapshot(ctx context.Context, round int, sharded, exposed bool) (ready vote, err error) {
	name := func(ballot string) string { return fmt.Sprintf("%s-%d", ballot, round) }
	if !g.await(ctx, func() bool { return len(g.living(true)) == g.Workers }) {
		return ready, ctx.Err()
	}
	due := g.disk != nil && !time.Now().Before(g.persistAt())
	if ready, err = g.insist(ctx, name("ready"), vote{Persist: due, Exposed: exposed}); err != nil {
		return ready, err
	}
	if ready.Persist {
		g.change(func() { g.durable.at = time.Now() })
	}
	saved := vote{Veto: true}
	workers, aim, err := g.agreeOnStep(ctx, name("step"), false)
	if err == nil {
		saved, err = g.saveAt(ctx, workers, order{Kind: orderAim, Step: aim.Step})
	}
	saved, votingErr := g.insist(ctx, name("saved"), saved)
	ready.Seconds = saved.Seconds
	if err = errors.Join(err, votingErr); err != nil || saved.Step != saved.LowestStep {
		return ready, errors.Join(err, fmt.Errorf("the ranks saved steps %d to %d", saved.LowestStep, saved.Step))
	}
	id := g.confirm(saved.Step)
	g.change(func() {
		if ready.Persist && (sharded || g.nodeRank == 0) {
			g.persist(slices.DeleteFunc(g.unsaved(), func(piece run.Piece) bool { return piece.CopyID != id }))
		}
	})
	if sharded {
		if err = g.holdForNeighbour(ctx, id); errors.Is(err, errNoRoom) {
			g.note("A neighbour's shards cannot be held here, so they are lost with that member: " + err.Error())
		}
		if _, votingErr := g.insist(ctx, name("held"), vote{Veto: err != nil && !errors.Is(err, errNoRoom)}); votingErr != nil {
			return ready, errors.Join(err, votingErr)
		}
	}
	g.change(func() { g.whole = id })
	if round == 1 {
		slog.Info("Took a snapshot of the state", "generation", id.Generation, "step", id.Step, "seconds", saved.Seconds)
	}
	return ready, nil
}

// agreeOnStep shuts the workers' gates, and returns the step that all ranks can stop at. After an error they are open.
func (g *Generation) agreeOnStep(ctx context.Context, ballot string, staying bool) (workers []*worker, result vote, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout+time.Duration(len(g.assignment.Seats))*pausePerMember)
	defer cancel()
	g.mu.Lock()
	workers = g.living(true)
	g.mu.Unlock()
	own := vote{Veto: true}
	if len(workers) == g.Workers {
		own, err = obeyAll(ctx, workers, order{Kind: orderAsk})
	}
	own.Staying = staying
	result, votingErr := g.agree(ctx, ballot, &own)
	if err = errors.Join(err, votingErr); err != nil {
		openGates(workers)
	}
	return workers, result, err
}

func openGates(workers []*worker) {
	for _, w := range workers {
		w.give(order{Kind: orderOpen})
	}
}

// saveAt returns when the member has its piece of the step that the workers were aimed at.
func (g *Generation) saveAt(ctx context.Context, workers []*worker, aim order) (vote, error) {
	saved, err := obeyAll(ctx, workers, aim)
	kept := false
	g.await(ctx, func() bool {
		kept = g.savedStep == saved.Step
		return g.writing == 0
	})
	if err == nil && !kept {
		err = fmt.Errorf("the state of step %d was not kept", saved.Step)
	}
	saved.Veto = err != nil
	return saved, err
}

// insist is agree for a ballot that this member must not miss.
func (g *Generation) insist(ctx context.Context, ballot string, v vote) (vote, error) {
	began, pauses := time.Now(), retry.New(100*time.Millisecond, 5*time.Second)
	for {
		result, err := g.agree(ctx, ballot, &v)
		if err == nil || errors.Is(err, errVetoed) || !wake.Sleep(ctx, pauses.Next()) {
			return result, err
		}
		if time.Since(began) > quietFor {
			g.sayOnce("reach", "No snapshot of the state is taken while node rank 0 cannot be reached: "+err.Error())
		}
	}
}

func (g *Generation) holdForNeighbour(ctx context.Context, id run.CopyID) error {
	neighbour := g.assignment.Ward(g.nodeRank)
	if neighbour == g.nodeRank {
		return nil
	}
	from := g.assignment.Holder(neighbour)
	var piece run.Piece
	if err := g.getJSON(ctx, from, fmt.Sprintf("pieces/%d/%d/%d", id.Generation, id.Step, neighbour), &piece); err != nil {
		return err
	}
	_, err := g.fetchPiece(ctx, piece, []source{{Peer: from}}, true)
	return err
}
