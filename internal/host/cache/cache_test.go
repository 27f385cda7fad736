package cache

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const block = 64 << 10

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func filler(e Entry, blocks int) func() error {
	return func() error { return os.WriteFile(filepath.Join(e.Files(), "data"), make([]byte, blocks*block), 0o644) }
}

func TestCollectRemovesTheLeastRecentlyUsedThatNobodyHolds(t *testing.T) {
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := Cache{Dir: t.TempDir(), MaxBytes: random.Int64N(12 * block)}
		holder, err := c.NewHolder()
		must(t, err)
		var oldestFirst []Entry
		held, sizes, total := map[Entry]bool{}, map[Entry]int64{}, int64(0)
		for age, name := range random.Perm(5) {
			e := c.Entry("layers", fmt.Sprint(name))
			_, err := e.Build(filler(e, 1+random.IntN(3)))
			if must(t, err); random.IntN(3) == 0 {
				held[e] = true
				must(t, holder.Hold(e))
			}
			must(t, os.Chtimes(e.Path(sizeFile), time.Time{}, time.Unix(int64(1000+age), 0)))
			sizes[e], _ = e.Size()
			oldestFirst, total = append(oldestFirst, e), total+sizes[e]
		}
		must(t, c.Collect())
		for _, e := range oldestFirst {
			want := held[e] || total <= c.MaxBytes
			if _, err := os.Stat(e.Files()); (err == nil) != want {
				t.Errorf("seed %d: entry %s should stay: %v, and has %v", seed, e.name, want, err)
			}
			if !want {
				total -= sizes[e]
			}
		}
		must(t, holder.Close())
		must(t, Cache{Dir: c.Dir}.Collect())
		if slices.ContainsFunc(oldestFirst, func(e Entry) bool { _, whole := e.Size(); return whole }) {
			t.Errorf("seed %d: an entry outlasted its holder", seed)
		}
	}
}

func TestAnEntryIsBuiltOnceAndIsWholeOrGone(t *testing.T) {
	c := Cache{Dir: t.TempDir(), MaxBytes: 1 << 30}
	e, broken := c.Entry("layers", "a"), errors.New("broken")
	if _, err := e.Build(func() error { return errors.Join(filler(e, 1)(), broken) }); !errors.Is(err, broken) {
		t.Fatal(err)
	}
	if _, err := os.Stat(e.Path("")); err == nil {
		t.Fatal("the failed build left files")
	}

	// A builder that was killed leaves this.
	must(t, os.MkdirAll(filepath.Join(e.Files(), "half"), 0o755))
	var builds atomic.Int32
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if _, err := e.Build(func() error { builds.Add(1); return filler(e, 1)() }); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if files, _ := os.ReadDir(e.Files()); builds.Load() != 1 || len(files) != 1 {
		t.Errorf("%d builds made %v", builds.Load(), files)
	}

	abandoned := c.Entry("layers", "b")
	must(t, os.MkdirAll(abandoned.Files(), 0o755))
	must(t, c.Collect())
	if left, _ := os.ReadDir(c.KindDir("layers")); len(left) != 1 || left[0].Name() != "a" {
		t.Errorf("the cache has %v", left)
	}
}
