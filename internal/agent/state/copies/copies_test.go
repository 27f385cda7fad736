package copies

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"nomad-driver-elastic/internal/base/format"
	"nomad-driver-elastic/internal/core/run"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newMemory() *Memory { return NewMemory(func(*os.File, int64, int64) error { return nil }, 2) }

func diskAt(path string) Disk { return Disk{path, func(fn func() error) error { return fn() }} }

func drawBytes(random *rand.Rand) []byte {
	data := make([]byte, []int{0, 1, largeBytes, largeBytes + 7, 2 * largeBytes, digestBlock + 1}[random.IntN(6)])
	_, _ = rand.NewChaCha8([32]byte{byte(random.IntN(4))}).Read(data)
	return data
}

// Buffers are used again all the time, and that must never show in a file that is kept or open.
func TestFilesNeverChange(t *testing.T) {
	random, m := rand.New(rand.NewPCG(1, 2)), newMemory()
	kept, open := map[run.CopyID][]byte{}, map[*Reader][]byte{}
	for range 120 {
		id := run.CopyID{Step: random.Int64N(4)}
		switch data, held := kept[id]; {
		case !held:
			kept[id] = drawBytes(random)
			_, err := m.Put(id, kept[id])
			must(t, err)
		case random.IntN(2) == 0:
			m.Drop(id)
			delete(kept, id)
		default:
			reader, err := m.Open(FileOf(data).Digest)
			must(t, err)
			open[reader] = data
		}
		for reader, want := range open {
			if random.IntN(4) == 0 {
				if got, err := io.ReadAll(reader); err != nil || !bytes.Equal(got, want) {
					t.Fatalf("a file of %d bytes was read as %d others (%v)", len(want), len(got), err)
				}
				must(t, reader.Close())
				delete(open, reader)
			}
		}
	}
	for reader := range open {
		must(t, reader.Close())
	}
	if m.Retain(); !m.DropSpares() || m.Bytes() != 0 {
		t.Errorf("%d bytes are left, or no buffer was kept for later", m.Bytes())
	}
}

func TestADamagedOrShortFileIsNotKept(t *testing.T) {
	m, data := newMemory(), bytes.Repeat([]byte("state"), digestBlock/4)
	flipped := bytes.Clone(data)
	flipped[len(data)-1] ^= 1
	for want, sent := range map[error][]byte{ErrDamaged: flipped, io.ErrUnexpectedEOF: data[1:]} {
		buffer, err := m.Allocate(int64(len(data)))
		must(t, err)
		if err := m.Receive(t.Context(), run.CopyID{}, FileOf(data), buffer, bytes.NewReader(sent)); !errors.Is(err, want) || m.Share(run.CopyID{}, FileOf(data).Digest) {
			t.Errorf("got %v, want %v and no file", err, want)
		}
	}
}

func write(t *testing.T, d Disk, step int64, index, of int) {
	t.Helper()
	m, piece := newMemory(), run.Piece{CopyID: run.CopyID{Step: step}, Index: index, Of: of}
	file, err := m.Put(piece.CopyID, []byte{byte(step), byte(index)})
	must(t, err)
	ranks := []Rank{{file, file}}
	manifest, err := m.Put(piece.CopyID, EncodeManifest(ranks))
	must(t, err)
	piece.Digest = manifest.Digest
	m.AddPiece(piece, Manifest{Ranks: ranks})
	files, err := m.OpenPiece(piece)
	must(t, err)
	must(t, d.Write(t.Context(), FolderOf("run", piece), piece, files))
}

func TestOnlyWholeCopiesCountAndTheNewestStay(t *testing.T) {
	for seed := range uint64(5) {
		random, d := rand.New(rand.NewPCG(seed, 0)), diskAt(t.TempDir())
		var finished []int64
		for step := int64(1); step <= 8; step++ {
			of := 1 + random.IntN(3)
			written := random.Perm(of)[:of-random.IntN(2)]
			for _, index := range written {
				write(t, d, step, index, of)
			}
			if len(written) == of {
				finished = slices.Insert(finished, 0, step)
				// A member that was away writes an old copy late.
				write(t, d, step-1, 0, 1)
			}
			whole, err := d.Whole()
			must(t, err)
			var steps []int64
			for _, folder := range whole {
				steps = append(steps, folder.Step)
			}
			if want := finished[:min(len(finished), copiesKept)]; !slices.Equal(steps, want) {
				t.Fatalf("seed %d: the whole copies are of steps %v, want %v", seed, steps, want)
			}
		}
	}
}

// The Python package wrote this one, so the two also agree on digests.
func TestFormat1Opens(t *testing.T) {
	d := diskAt(filepath.Join("testdata", "format-1"))
	whole, err := d.Whole()
	if err != nil || len(whole) != 1 || whole[0].Step != 7 {
		t.Fatalf("found %v (%v)", whole, err)
	}
	data, err := d.Manifest(whole[0], 0)
	must(t, err)
	manifest, err := DecodeManifest(data)
	must(t, err)
	for _, file := range manifest.Files() {
		must(t, d.Verify(t.Context(), whole[0], file))
	}
	if _, err := DecodeManifest(bytes.Replace(data, []byte(`"format": 1`), []byte(`"format": 2`), 1)); !errors.Is(err, format.ErrNewer) {
		t.Errorf("a later format gave %v", err)
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(EncodeManifest([]Rank{{FileOf(nil), FileOf(nil)}}))
	f.Add(EncodeManifest([]Rank{{FileOf(nil), File{Digest: "../../etc/passwd"}}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if manifest, err := DecodeManifest(data); err == nil {
			for _, file := range manifest.Files() {
				if filepath.Base(file.Digest) != file.Digest || file.Size < 0 {
					t.Errorf("accepted %+v", file)
				}
			}
		}
	})
}
