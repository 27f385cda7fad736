// Package copies holds training state, in memory and in a directory.
//
// A copy is pieces, a piece is a manifest and the files that it lists, and each of those is named by
// its digest. python/nomad_elastic/state/directory.py reads and writes the same directories.
package copies

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"nomad-driver-elastic/internal/base/format"
)

const (
	manifestFormat = 1
	// MaxManifest is ample for run.MaxWorkersPerMember.
	MaxManifest = 1 << 20
	// A digest is the SHA-256 of the SHA-256s of a file's blocks, so that all cores can work on it.
	digestBlock = 8 << 20
	copyBuffer  = 256 << 10
)

// ErrDamaged marks bytes that are not those which were saved.
var ErrDamaged = errors.New("it does not match its digest")

// File names some bytes.
type File struct {
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
}

// Rank is one rank's state.
type Rank struct {
	Head File `json:"head"`
	Body File `json:"body"`
}

// Manifest lists the files of a piece.
type Manifest struct {
	Format int    `json:"format"`
	Ranks  []Rank `json:"ranks"`
}

// Files returns the small ones first.
func (m Manifest) Files() (files []File) {
	for _, rank := range m.Ranks {
		files = append(files, rank.Head)
	}
	for _, rank := range m.Ranks {
		files = append(files, rank.Body)
	}
	return files
}

// EncodeManifest is the inverse of DecodeManifest.
func EncodeManifest(ranks []Rank) []byte {
	data, _ := format.Encode(&Manifest{manifestFormat, ranks})
	return data
}

// DecodeManifest accepts only what is safe to use as names and sizes of files.
func DecodeManifest(data []byte) (m Manifest, err error) {
	if err := format.Decode(data, &m, manifestFormat); err != nil {
		return m, err
	}
	if len(m.Ranks) == 0 {
		return m, errors.New("it lists no files")
	}
	for _, file := range m.Files() {
		if digest, err := hex.DecodeString(file.Digest); err != nil || len(digest) != sha256.Size || file.Size < 0 {
			return m, fmt.Errorf("it lists a file %.80q of %d bytes", file.Digest, file.Size)
		}
	}
	return m, nil
}

// FileOf names bytes that are at hand.
func FileOf(data []byte) File {
	file, _ := digest(context.Background(), bytes.NewReader(data), int64(len(data)), nil)
	return file
}

var buffers = sync.Pool{New: func() any { return new([copyBuffer]byte) }}

// Copy is io.CopyN with a buffer that suits large files.
func Copy(to io.Writer, from io.Reader, size int64) error {
	buffer := buffers.Get().(*[copyBuffer]byte)
	defer buffers.Put(buffer)
	// The wrapper hides ReadFrom, which would bring a small buffer of its own.
	copied, err := io.CopyBuffer(struct{ io.Writer }{to}, io.LimitReader(from, size), buffer[:])
	if err == nil && copied < size {
		return io.ErrUnexpectedEOF
	}
	return err
}

// digest names the first size bytes of content. If set, fill is called for each block before that is read.
func digest(ctx context.Context, content io.ReaderAt, size int64, fill func(offset, length int64) error) (File, error) {
	sums := make([]byte, (size+digestBlock-1)/digestBlock*sha256.Size)
	var hashing errgroup.Group
	hashing.SetLimit(runtime.GOMAXPROCS(0))
	var err error
	for offset := int64(0); offset < size && err == nil; offset += digestBlock {
		length := min(digestBlock, size-offset)
		if err = ctx.Err(); err == nil && fill != nil {
			err = fill(offset, length)
		}
		if err == nil {
			hashing.Go(func() error {
				hash := sha256.New()
				err := Copy(hash, io.NewSectionReader(content, offset, length), length)
				copy(sums[offset/digestBlock*sha256.Size:], hash.Sum(nil))
				return err
			})
		}
	}
	err = errors.Join(err, hashing.Wait())
	return File{fmt.Sprintf("%x", sha256.Sum256(sums)), size}, err
}
