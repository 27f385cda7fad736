package logs

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"nomad-driver-elastic/internal/agent/worker/output"
	"nomad-driver-elastic/internal/base/workerlog"
)

// diskFolder is a local directory. It calls meanwhile before each request, as a writer may act then.
type diskFolder struct {
	dir       string
	meanwhile func()
}

func (f diskFolder) list(context.Context) (files []file, err error) {
	f.meanwhile()
	entries, err := os.ReadDir(f.dir)
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		files = append(files, file{entry.Name(), stamp{info.Size(), info.ModTime().UnixNano()}})
	}
	return files, err
}

func (f diskFolder) read(_ context.Context, name string, offset, limit int64) ([]byte, error) {
	f.meanwhile()
	data, err := os.ReadFile(filepath.Join(f.dir, name))
	size := int64(len(data))
	return data[min(offset, size):min(offset+limit, size)], err
}

func newSource(dir string, meanwhile func()) *source {
	return &source{folder: diskFolder{dir, meanwhile}, cursors: map[string]*cursor{}}
}

func sourceOf(t testing.TB, files map[string]string) *source {
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return newSource(dir, func() {})
}

func mark(generation uint64, rank int) string {
	return workerlog.Marker{Generation: generation, Rank: rank}.String() + "\n"
}

func round(t testing.TB, filter Filter, sources ...*source) (lines []string) {
	merge(t.Context(), sources, filter, func(l Line) { lines = append(lines, fmt.Sprintf("%d/%d %s", l.Generation, l.Rank, l.Text)) })
	return lines
}

func TestMergeOrdersByGenerationThenRank(t *testing.T) {
	for name, c := range map[string]struct {
		filter Filter
		want   string
	}{
		"all":        {Filter{}, "1/0 c|1/1 a|1/1 b|1/2 x|2/0 d|2/0 e|2/1 y"},
		"rank":       {Filter{Ranks: []int{0}}, "1/0 c|2/0 d|2/0 e"},
		"generation": {Filter{Generation: 2}, "2/0 d|2/0 e|2/1 y"},
		"tail":       {Filter{Tail: new(1)}, "1/0 c|2/0 e|2/1 y"},
	} {
		survivor := sourceOf(t, map[string]string{
			"workerlog.0.10": mark(1, 1) + "a\n", "workerlog.0.2": mark(1, 1) + "b\n", "workerlog.0": mark(2, 0) + "d\ne\n",
			"workerlog.1": mark(1, 2) + "x\n" + mark(2, 1) + "y\nunfinished", "notes.txt": "other\n",
		})
		lost := sourceOf(t, map[string]string{"workerlog.0": mark(1, 0) + "c"})
		lost.ended = true
		if got := strings.Join(round(t, c.filter, survivor, lost), "|"); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

// writer appends numbered lines through the driver's own rotation.
func writer(t *testing.T, dir string, maxFiles int) (write func(lines int), written *[]string) {
	log := &output.LogFile{Path: filepath.Join(dir, "workerlog.0"), MaxFiles: maxFiles, MaxBytes: 400, AsUser: func(fn func() error) error { return fn() }}
	t.Cleanup(log.Close)
	written = new([]string)
	text := mark(1, 0)
	return func(lines int) {
		for range lines {
			line := fmt.Sprintf("line %050d", len(*written))
			*written, text = append(*written, "1/0 "+line), text+line+"\n"
		}
		if _, err := log.Write([]byte(text)); err != nil {
			t.Fatal(err)
		}
		text = ""
	}, written
}

// The files here have one size, and are written faster than the clock of the file system ticks.
func TestFollowingLosesNothingToRotation(t *testing.T) {
	for seed := range uint64(8) {
		random, dir := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		write, written := writer(t, dir, 100)
		s := newSource(dir, func() {
			if len(*written) < 150 && random.IntN(3) == 0 {
				write(random.IntN(9))
			}
		})
		var got []string
		for len(*written) < 150 {
			got = append(got, round(t, Filter{}, s)...)
		}
		if got = append(got, round(t, Filter{}, s)...); !slices.Equal(got, *written) || s.cursors["workerlog.0"].skipped {
			t.Fatalf("seed %d: got %d lines of %d:\n%s", seed, len(got), len(*written), strings.Join(got, "\n"))
		}
	}
}

func TestFollowingNoticesLinesThatWereRotatedAway(t *testing.T) {
	for _, maxFiles := range []int{1, 2, 3} {
		dir := t.TempDir()
		write, written := writer(t, dir, maxFiles)
		s := newSource(dir, func() {})
		write(8)
		round(t, Filter{}, s)
		write(40)
		got := round(t, Filter{}, s)
		if len(got) == 0 || !slices.Equal(got, (*written)[len(*written)-len(got):]) || !s.cursors["workerlog.0"].skipped {
			t.Errorf("with %d files: skipped is %v, and the lines are %q", maxFiles, s.cursors["workerlog.0"].skipped, got)
		}
	}
}

func FuzzMerge(f *testing.F) {
	f.Add(mark(1, 0)+"a\n", "b\n"+mark(2, 1)+"c")
	f.Add("", workerlog.MarkerPrefix+"\n\n")
	f.Fuzz(func(t *testing.T, older, newer string) {
		want := 0
		for _, text := range []string{older, newer} {
			for line := range strings.Lines(text) {
				if _, isMarker := workerlog.ParseMarker(line); !isMarker {
					want++
				}
			}
		}
		s := sourceOf(t, map[string]string{"workerlog.0.1": older, "workerlog.0": newer})
		s.ended = true
		if got := round(t, Filter{}, s); len(got) != want {
			t.Errorf("got %q, want %d lines", got, want)
		}
	})
}
