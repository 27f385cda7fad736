package logs

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"nomad-driver-elastic/internal/base/workerlog"
	"nomad-driver-elastic/internal/cli/remote"
)

// Line is one line of a worker's output. Text has no newline, and is valid only during the call.
type Line struct {
	Generation uint64
	Rank       int
	Text       []byte
}

// Filter picks lines. Its zero value picks all.
type Filter struct {
	Ranks      []int
	Generation uint64
	// Alloc limits the reading to one allocation.
	Alloc string
	// Tail, if set, limits what each worker has logged so far to its last lines.
	Tail *int
}

func (f Filter) picks(m workerlog.Marker) bool {
	return (f.Generation == 0 || f.Generation == m.Generation) && (len(f.Ranks) == 0 || slices.Contains(f.Ranks, m.Rank))
}

// source is one task of one allocation.
type source struct {
	folder  folder
	label   string
	cursors map[string]*cursor
	// err is this round's error, and warned is the last one that the user was told of.
	err    error
	warned string
	// ended is true once the allocation has ended, and readToEnd once its logs were read after that.
	ended, readToEnd bool
}

// open begins a round, and fetches the first chunk of each log.
func (s *source) open(ctx context.Context) {
	var listing []file
	if listing, s.err = s.folder.list(ctx); s.err != nil {
		return
	}
	for name, files := range logsIn(listing) {
		c := s.cursors[name]
		if c == nil {
			c = &cursor{folder: s.folder, name: name}
			s.cursors[name] = c
		}
		c.files, c.caughtUp = files, false
		s.peek(ctx, c)
	}
}

func (s *source) peek(ctx context.Context, c *cursor) []byte {
	line, err := c.peek(ctx)
	s.err = cmp.Or(s.err, err)
	if line == nil && s.ended && s.err == nil && len(c.buffer) > 0 {
		c.endLine()
		return s.peek(ctx, c)
	}
	return line
}

// merge passes on what is new in the sources, by generation and then by rank. Lines carry no time.
func merge(ctx context.Context, sources []*source, filter Filter, emit func(Line)) {
	var group errgroup.Group
	group.SetLimit(remote.Parallel)
	for _, s := range sources {
		group.Go(func() error { s.open(ctx); return nil })
	}
	_ = group.Wait() // each source keeps its own error

	var workers []*worker
	for _, s := range sources {
		for _, name := range slices.Sorted(maps.Keys(s.cursors)) {
			workers = append(workers, &worker{source: s, cursor: s.cursors[name]})
		}
	}
	if filter.Tail != nil {
		mergeTails(ctx, workers, filter, emit)
		return
	}
	for {
		workers = slices.DeleteFunc(workers, func(w *worker) bool { return w.source.peek(ctx, w.cursor) == nil })
		if len(workers) == 0 {
			return
		}
		slices.MinFunc(workers, func(a, b *worker) int { return compareLines(a.place(), b.place()) }).section(ctx, filter, emit)
	}
}

func mergeTails(ctx context.Context, workers []*worker, filter Filter, emit func(Line)) {
	var lines []Line
	for _, w := range workers {
		var last []Line
		for w.source.peek(ctx, w.cursor) != nil {
			w.section(ctx, filter, func(line Line) {
				line.Text = bytes.Clone(line.Text)
				last = append(last, line)
				last = last[max(len(last)-*filter.Tail, 0):]
			})
		}
		lines = append(lines, last...)
	}
	slices.SortStableFunc(lines, compareLines)
	for _, line := range lines {
		emit(line)
	}
}

func compareLines(a, b Line) int {
	return cmp.Or(cmp.Compare(a.Generation, b.Generation), cmp.Compare(a.Rank, b.Rank))
}

type worker struct {
	source *source
	cursor *cursor
}

func (w *worker) place() Line {
	return Line{Generation: w.cursor.marker.Generation, Rank: w.cursor.marker.Rank}
}

// section passes on the worker's lines until its generation or its rank changes.
func (w *worker) section(ctx context.Context, filter Filter, emit func(Line)) {
	place, picked := w.place(), filter.picks(w.cursor.marker)
	for {
		text := w.source.peek(ctx, w.cursor)
		if text == nil || compareLines(place, w.place()) != 0 {
			return
		}
		w.cursor.buffer = w.cursor.buffer[len(text):]
		if place.Text = text[:len(text)-1]; picked {
			emit(place)
		}
	}
}
