package state

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"nomad-driver-elastic/internal/agent/state/copies"
	"nomad-driver-elastic/internal/base/printable"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/core/run"
)

const (
	manifestsAtOnce = 8
	// otherSources is how many more members are asked for a file when its holders fail.
	otherSources = 8
	// fetchPatience is for how long after its first failure a fetch is tried again.
	fetchPatience = 30 * time.Second
)

// A plan is the state that a generation resumes from. It has no ranks if there is none.
type plan struct {
	source run.Source
	id     run.CopyID
	// folder is set for a copy in state.dir.
	folder *copies.Folder
	ranks  []plannedRank
	err    error
}

type plannedRank struct {
	copies.Rank
	sources []source
}

func (g *Generation) makePlan() {
	began := time.Now()
	p, held := g.choose()
	if p.err == nil && len(held) > 0 {
		g.change(func() {
			// What is newer belongs to a course that the run has left.
			g.whole = p.id
			pieces := g.memory.Pieces()
			older := slices.IndexFunc(pieces, func(piece run.Piece) bool { return piece.Step < p.id.Step })
			keep := []run.CopyID{p.id}
			if older >= 0 {
				keep = append(keep, pieces[older].CopyID)
			}
			// Its files may be those of the chosen copy, under this member's own name for it.
			if same := slices.IndexFunc(pieces, func(piece run.Piece) bool { return piece.Step == p.id.Step }); same >= 0 {
				keep = append(keep, pieces[same].CopyID)
			}
			g.memory.Retain(keep...)
		})
		if p.err = g.persevere(func() error { return g.gather(p, held) }); p.err != nil {
			p.err = fmt.Errorf("the state of step %d cannot be had: %w", p.id.Step, p.err)
		}
		slog.Info("The state is at hand", "step", p.id.Step, "source", p.source, "took", time.Since(began), "error", p.err)
	}
	g.change(func() { g.plan = p })
}

// persevere outlasts a holder that is away for a moment. One that is lost ends the generation meanwhile.
func (g *Generation) persevere(try func() error) error {
	err := try()
	for failedAt := time.Now(); err != nil && !errors.Is(err, errNoRoom) && time.Since(failedAt) < fetchPatience && wake.Sleep(g.ctx, time.Second); {
		err = try()
	}
	return err
}

// choose returns the copy that the coordinator named, or the better one that node rank 0 has found.
func (g *Generation) choose() (*plan, []run.HeldPiece) {
	resume := g.assignment.State
	if resume == nil {
		return &plan{source: run.FromNowhere}, nil
	}
	var found finding
	switch {
	case !resume.LookInDir:
	case g.nodeRank == 0:
		if g.disk != nil {
			found = g.search()
		}
		g.change(func() { g.finding = &found })
	default:
		path := fmt.Sprintf("findings/%d", g.assignment.Number)
		if err := g.persevere(func() error { return g.getJSON(g.ctx, g.assignment.Holder(0), path, &found) }); err != nil {
			found.Error = "node rank 0 cannot be asked what state there is: " + err.Error()
		}
	}
	switch {
	case found.Error != "":
		return &plan{err: errors.New(found.Error)}, nil
	case found.Folder != nil:
		var held []run.HeldPiece
		for _, digest := range found.Pieces {
			held = append(held, run.HeldPiece{Digest: digest, Holders: []int{0}})
		}
		return &plan{source: run.FromDirectory, id: run.CopyID{Step: found.Folder.Step}, folder: found.Folder}, held
	case resume.Copy != nil:
		return &plan{source: run.FromMemory, id: resume.Copy.CopyID}, resume.Copy.Pieces
	}
	return &plan{source: run.FromNowhere}, nil
}

// gather gets every manifest. It also gets a replica's files, while shards are fetched as the workers ask for them.
func (g *Generation) gather(p *plan, held []run.HeldPiece) error {
	manifests, sources := make([]copies.Manifest, len(held)), make([][]source, len(held))
	var all errgroup.Group
	all.SetLimit(manifestsAtOnce)
	for index, each := range held {
		sources[index] = g.sources(each, len(held) == 1)
		piece := run.Piece{CopyID: p.id, Index: index, Of: len(held), Digest: each.Digest}
		all.Go(func() (err error) {
			manifests[index], err = g.fetchPiece(g.ctx, piece, sources[index], len(held) == 1 && p.folder == nil)
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return err
	}
	p.ranks = nil
	for index, manifest := range manifests {
		for _, rank := range manifest.Ranks {
			p.ranks = append(p.ranks, plannedRank{rank, sources[index]})
		}
	}
	if p.folder == nil && len(held) > 1 {
		go g.backUp(p.id, held)
	}
	if p.folder != nil && len(p.ranks) == 1 {
		return errors.Join(g.obtain(p, p.ranks[0].Head, p.ranks[0].sources), g.obtain(p, p.ranks[0].Body, p.ranks[0].sources))
	}
	return nil
}

// backUp gives a second holder to the shards that a change has left with one, as the first snapshot may be far off.
func (g *Generation) backUp(id run.CopyID, held []run.HeldPiece) {
	seats, ward := len(g.assignment.Seats), g.assignment.Ward(g.nodeRank)
	for index, each := range held {
		holder := each.Holders[0]
		if len(each.Holders) > 1 || holder != ward && (holder < seats || index%seats != g.nodeRank) {
			continue
		}
		piece := run.Piece{CopyID: id, Index: index, Of: len(held), Digest: each.Digest}
		if _, err := g.fetchPiece(g.ctx, piece, g.sources(each, false), true); err != nil && g.ctx.Err() == nil {
			slog.Warn("A piece of the state has only one holder", "piece", index, "error", err)
		}
	}
}

// sources lists whom to ask for a piece. What every member needs spreads down a binary tree from its first holder.
func (g *Generation) sources(piece run.HeldPiece, forAll bool) (sources []source) {
	seats := len(g.assignment.Seats)
	// An outsider takes one more place, after the seats.
	root := min(piece.Holders[0], seats)
	size := max(seats, root+1)
	if place := (g.nodeRank - root + size) % size; forAll && place > 2 {
		parent := ((place-1)/2 + root) % size
		sources = append(sources, source{g.assignment.Holder(parent), g.assignment.Number})
	}
	for _, holder := range piece.Holders {
		sources = append(sources, source{Peer: g.assignment.Holder(holder)})
	}
	for i := 1; i < min(seats, otherSources+1); i++ {
		sources = append(sources, source{Peer: g.assignment.Holder((g.nodeRank + i) % seats)})
	}
	return sources
}

// obtain makes a file readable here. Where state.dir is not shared, node rank 0 serves it.
func (g *Generation) obtain(p *plan, file copies.File, sources []source) error {
	if p.folder != nil && g.disk != nil && g.verifyOnDisk(*p.folder, file) == nil {
		return nil
	}
	return g.fetch(g.ctx, p.id, file, sources, true)
}

func (g *Generation) awaitPlan() (p *plan, err error) {
	if !g.await(g.ctx, func() bool { p = g.plan; return p != nil }) {
		return nil, g.ctx.Err()
	}
	return p, p.err
}

func (g *Generation) openFile(rank int, part string) (*copies.Reader, error) {
	p, err := g.awaitPlan()
	if err != nil {
		return nil, err
	}
	if rank < 0 || rank >= len(p.ranks) {
		return nil, fmt.Errorf("the state has no rank %d", rank)
	}
	file := p.ranks[rank].Body
	if part == "head" {
		file = p.ranks[rank].Head
	}
	if err := g.persevere(func() error { return g.obtain(p, file, p.ranks[rank].sources) }); err != nil {
		return nil, fmt.Errorf("rank %d's part of the state of step %d cannot be had: %w", rank, p.id.Step, err)
	}
	g.mu.Lock()
	open := g.opener(file.Digest)
	g.mu.Unlock()
	if open == nil {
		return nil, errors.New("a newer copy has taken the place of the state")
	}
	return open()
}

// begin notes that a worker has entered the loop, and returns what it should print.
func (w *worker) begin(c call) (text string) {
	w.change(func() {
		if w.inLoop = w.orders != nil; !w.begun && w.plan != nil {
			w.begun, w.firstStep, w.steps = true, c.Step, c.Step
			origin := w.originOf(c.Step, printable.Line(c.Text))
			w.Notify(origin.Sentence)
			if w.nodeRank == 0 {
				w.origin = &origin
				w.Changed.Raise()
			}
		}
		if w.rank == 0 && w.origin != nil && w.described == nil {
			text = w.origin.Sentence
		}
	})
	return text
}

func (g *Generation) originOf(step int64, ownCheckpoint string) run.Origin {
	origin, resume := run.Origin{Generation: g.assignment.Number, Source: g.plan.source, Step: step}, g.assignment.State
	switch {
	case ownCheckpoint != "":
		origin.Source = run.FromCheckpoint
	case step != g.plan.id.Step:
		origin.Source = run.FromNowhere
	}
	sentence := map[run.Source]string{
		run.FromMemory:     fmt.Sprintf("resumes at step %d from the members' memory", step),
		run.FromDirectory:  fmt.Sprintf("resumes at step %d from state.dir", step),
		run.FromCheckpoint: fmt.Sprintf("resumes at step %d from the trainer's own checkpoint %s", step, ownCheckpoint),
		run.FromNowhere:    "has no training state to resume from, so the script starts as it would without",
	}[origin.Source]
	switch {
	case resume == nil:
		lacking := slices.IndexFunc(g.assignment.Seats, func(seat run.Seat) bool { return seat.Peer == nil })
		sentence += fmt.Sprintf("; it keeps none either, as node rank %d has no state block", max(lacking, 0))
	case resume.Reached > 0:
		origin.StepsLost = new(max(resume.Reached-step, 0))
		sentence += "; " + run.Count(int(*origin.StepsLost), "step") + " lost"
	case g.assignment.Number > 1 && origin.Source != run.FromNowhere:
		sentence += "; no member is left to tell how many steps were lost"
	}
	if resume != nil && resume.Suspect > 0 {
		if resume.Suspects(step) {
			sentence += fmt.Sprintf("; step %d has failed twice, but there is no older state to try", resume.Reached)
		} else {
			sentence += fmt.Sprintf("; it went back, as step %d has failed twice", resume.Reached)
		}
	}
	origin.Sentence = fmt.Sprintf("Generation %d %s", origin.Generation, sentence)
	return origin
}
