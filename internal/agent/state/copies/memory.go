package copies

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/core/run"
)

// Buffers from this size up are charged to the task and used again, as new pages cost many times more than old ones.
const largeBytes = 1 << 20

// Memory is a member's state in memory. It is safe for concurrent use.
type Memory struct {
	// charge grows a file at the task's expense, or says why not.
	charge    func(file *os.File, size, growth int64) error
	maxSpares int

	// charging keeps two buffers from being granted the same room.
	charging sync.Mutex
	mu       sync.Mutex
	blobs    map[string]*blob
	pieces   map[run.Piece]Manifest
	spares   []*Buffer
}

// Buffer is a file in memory that is being written.
type Buffer struct {
	*os.File
	size int64
}

type blob struct {
	*Buffer
	// It is kept while it belongs to a copy, or is being read.
	copies  map[run.CopyID]bool
	readers int
}

// NewMemory keeps up to maxSpares large buffers that are not in use.
func NewMemory(charge func(file *os.File, size, growth int64) error, maxSpares int) *Memory {
	return &Memory{charge: charge, maxSpares: maxSpares, blobs: map[string]*blob{}, pieces: map[run.Piece]Manifest{}}
}

// NewFile returns an empty file that no directory has.
func NewFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("elastic-state", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), "training state"), nil
}

// Allocate returns a buffer for Commit, Receive or Release. It may have old bytes in it.
func (m *Memory) Allocate(size int64) (*Buffer, error) { return m.grow(m.takeSpare(size), size) }

func (m *Memory) takeSpare(size int64) *Buffer {
	m.mu.Lock()
	defer m.mu.Unlock()
	if size < largeBytes || len(m.spares) == 0 {
		return nil
	}
	distance := func(b *Buffer) int64 { return max(b.size-size, size-b.size) }
	nearest := slices.MinFunc(m.spares, func(a, b *Buffer) int { return cmp.Compare(distance(a), distance(b)) })
	if distance(nearest) > size {
		return nil
	}
	m.spares = slices.DeleteFunc(m.spares, func(b *Buffer) bool { return b == nearest })
	return nearest
}

func (m *Memory) grow(b *Buffer, size int64) (_ *Buffer, err error) {
	if b == nil {
		b = &Buffer{}
		if b.File, err = NewFile(); err != nil {
			return nil, err
		}
	}
	if size >= largeBytes && size > b.size {
		m.charging.Lock()
		if err = m.charge(b.File, size, size-b.size); err != nil && m.DropSpares() {
			err = m.charge(b.File, size, size-b.size)
		}
		m.charging.Unlock()
	}
	if b.size = size; err == nil {
		err = b.Truncate(size)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// Warm adds a spare buffer whose pages have all been touched, unless there are count large buffers already.
func (m *Memory) Warm(size int64, count int) error {
	m.mu.Lock()
	count -= len(m.spares)
	for _, each := range m.blobs {
		if each.size >= max(size/2, largeBytes) {
			count--
		}
	}
	m.mu.Unlock()
	if count <= 0 || size < largeBytes {
		return nil
	}
	b, err := m.grow(nil, size)
	if err != nil {
		return err
	}
	defer m.Release(b)
	zeros := make([]byte, copyBuffer)
	for offset := int64(0); offset < size && err == nil; offset += copyBuffer {
		_, err = b.WriteAt(zeros[:min(copyBuffer, size-offset)], offset)
	}
	return err
}

// Release takes back a buffer.
func (m *Memory) Release(b *Buffer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.recycle(b)
}

func (m *Memory) recycle(b *Buffer) {
	if b.size >= largeBytes && len(m.spares) < m.maxSpares {
		m.spares = append(m.spares, b)
	} else {
		_ = b.Close()
	}
}

// DropSpares reports whether there were any.
func (m *Memory) DropSpares() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	spares := m.spares
	m.spares = nil
	for _, b := range spares {
		_ = b.Close()
	}
	return len(spares) > 0
}

// Commit makes a written buffer a file of a copy.
func (m *Memory) Commit(id run.CopyID, b *Buffer) (File, error) {
	file, err := digest(context.Background(), b, b.size, nil)
	if err != nil {
		m.Release(b)
		return File{}, err
	}
	m.keep(id, file, b)
	return file, nil
}

// Receive reads a file of a copy into a buffer, and keeps it if it matches its digest.
func (m *Memory) Receive(ctx context.Context, id run.CopyID, want File, b *Buffer, from io.Reader) error {
	got, err := digest(ctx, b, b.size, func(offset, length int64) error { return Copy(io.NewOffsetWriter(b, offset), from, length) })
	if err == nil && got != want {
		err = fmt.Errorf("file %.12s: %w", want.Digest, ErrDamaged)
	}
	if err == nil {
		m.keep(id, want, b)
	}
	return err
}

// Put adds a small file to a copy.
func (m *Memory) Put(id run.CopyID, data []byte) (File, error) {
	b, err := m.Allocate(int64(len(data)))
	if err != nil {
		return File{}, err
	}
	if _, err := b.WriteAt(data, 0); err != nil {
		m.Release(b)
		return File{}, err
	}
	return m.Commit(id, b)
}

func (m *Memory) keep(id run.CopyID, file File, b *Buffer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.blobs[file.Digest] == nil {
		m.blobs[file.Digest] = &blob{Buffer: b, copies: map[run.CopyID]bool{}}
	} else {
		m.recycle(b)
	}
	m.blobs[file.Digest].copies[id] = true
}

// Share makes a file part of one more copy, and reports whether there is such a file.
func (m *Memory) Share(id run.CopyID, digest string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	held := m.blobs[digest]
	if held != nil {
		held.copies[id] = true
	}
	return held != nil
}

// Reader is an open file, which cannot be written and does not change until Close.
type Reader struct {
	*os.File
	Size    int64
	release func()
}

// Close must be called once.
func (r *Reader) Close() error {
	if r.release != nil {
		r.release()
	}
	return r.File.Close()
}

// Open returns os.ErrNotExist for a file that is not here.
func (m *Memory) Open(digest string) (*Reader, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	held := m.blobs[digest]
	if held == nil {
		return nil, os.ErrNotExist
	}
	file, err := os.Open(fmt.Sprintf("/proc/self/fd/%d", held.Fd()))
	if err != nil {
		return nil, err
	}
	held.readers++
	return &Reader{File: file, Size: held.size, release: func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		held.readers--
		m.collect()
	}}, nil
}

// AddPiece reports false, and adds nothing, unless the manifest and all its files are here as part of the copy.
func (m *Memory) AddPiece(piece run.Piece, manifest Manifest) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	missing := func(file File) bool { return m.blobs[file.Digest] == nil || !m.blobs[file.Digest].copies[piece.CopyID] }
	if missing(File{Digest: piece.Digest}) || slices.ContainsFunc(manifest.Files(), missing) {
		return false
	}
	// A copy has one piece of each index here: the latest.
	maps.DeleteFunc(m.pieces, func(other run.Piece, _ Manifest) bool {
		return other.CopyID == piece.CopyID && other.Index == piece.Index
	})
	m.pieces[piece] = manifest
	return true
}

// Pieces returns those of the newest copy first.
func (m *Memory) Pieces() []run.Piece {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Keys(m.pieces), func(a, b run.Piece) int {
		return cmp.Or(b.Compare(a.CopyID), cmp.Compare(a.Index, b.Index))
	})
}

// OpenPiece opens a piece's manifest and files, by their digests.
func (m *Memory) OpenPiece(piece run.Piece) (map[string]*Reader, error) {
	m.mu.Lock()
	manifest, held := m.pieces[piece]
	m.mu.Unlock()
	if !held {
		return nil, os.ErrNotExist
	}
	readers := map[string]*Reader{}
	for _, file := range append(manifest.Files(), File{Digest: piece.Digest}) {
		if readers[file.Digest] != nil {
			continue
		}
		reader, err := m.Open(file.Digest)
		if err != nil {
			CloseAll(readers)
			return nil, err
		}
		readers[file.Digest] = reader
	}
	return readers, nil
}

// CloseAll closes what OpenPiece returned.
func CloseAll(readers map[string]*Reader) {
	for _, reader := range readers {
		_ = reader.Close()
	}
}

// Retain drops every copy but these.
func (m *Memory) Retain(ids ...run.CopyID) {
	m.drop(func(id run.CopyID) bool { return !slices.Contains(ids, id) })
}

// Drop drops these copies.
func (m *Memory) Drop(ids ...run.CopyID) {
	m.drop(func(id run.CopyID) bool { return slices.Contains(ids, id) })
}

func (m *Memory) drop(unwanted func(run.CopyID) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.pieces, func(piece run.Piece, _ Manifest) bool { return unwanted(piece.CopyID) })
	for _, held := range m.blobs {
		maps.DeleteFunc(held.copies, func(id run.CopyID, _ bool) bool { return unwanted(id) })
	}
	m.collect()
}

func (m *Memory) collect() {
	for digest, held := range m.blobs {
		if len(held.copies) == 0 && held.readers == 0 {
			delete(m.blobs, digest)
			m.recycle(held.Buffer)
		}
	}
}

// Bytes returns how much memory all this takes.
func (m *Memory) Bytes() (total int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, held := range m.blobs {
		total += held.size
	}
	for _, b := range m.spares {
		total += b.size
	}
	return total
}
