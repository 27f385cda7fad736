// Package golden holds what released commits stored and sent, for tests that today's code still reads it.
//
// make golden captures testdata/<commit>/ from a run of that commit's programs. The files never change.
package golden

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"testing"

	"github.com/google/go-cmp/cmp"
)

//go:embed testdata
var files embed.FS

// Release is one release's files.
type Release struct {
	fs.FS
	t *testing.T
}

// Each runs a subtest for each release.
func Each(t *testing.T, test func(*testing.T, Release)) {
	t.Helper()
	entries, err := files.ReadDir("testdata")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		t.Run(entry.Name(), func(t *testing.T) {
			dir, err := fs.Sub(files, "testdata/"+entry.Name())
			if err != nil {
				t.Fatal(err)
			}
			test(t, Release{dir, t})
		})
	}
}

// Read returns a file, such as "consul/run.json".
func (r Release) Read(name string) []byte {
	r.t.Helper()
	data, err := fs.ReadFile(r, name)
	if err != nil {
		r.t.Fatal(err)
	}
	return data
}

// Whole fails the test unless value, as JSON, has every field of stored but those named, with the same content.
// It may have more. Fields that value merely keeps as unknown count as lost, since nothing acts on them.
func Whole(t testing.TB, stored []byte, value any, except ...string) {
	t.Helper()
	encoded, err := json.Marshal(value)
	var want, got map[string]any
	if err := errors.Join(err, parse(stored, &want), parse(encoded, &got)); err != nil {
		t.Fatal(err)
	}
	for _, name := range except {
		delete(want, name)
	}
	added := cmp.FilterPath(func(path cmp.Path) bool {
		_, isField := path.Last().(cmp.MapIndex)
		inStored, _ := path.Last().Values()
		return isField && !inStored.IsValid()
	}, cmp.Ignore())
	if diff := cmp.Diff(want, got, added); diff != "" {
		t.Errorf("something was lost in reading (-stored +read):\n%s", diff)
	}
}

func parse(data []byte, value any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(value)
}
