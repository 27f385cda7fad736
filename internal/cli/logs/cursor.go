// Package logs merges the log files of a job's workers.
package logs

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"nomad-driver-elastic/internal/base/workerlog"
)

const (
	chunkBytes = 1 << 20
	// overlapBytes are read twice, to tell that a file is still the one that was read before.
	overlapBytes = 256
	// maxLineBytes bounds the memory for a file that someone filled without newlines.
	maxLineBytes = 4 << 20
	// maxAttempts is how often one round tries to read a log that keeps rotating meanwhile.
	maxAttempts = 5
)

// file is an entry of a folder.
type file struct {
	name string
	stamp
}

// stamp identifies a file that is no longer written to. Nomad shows no inode numbers.
type stamp struct{ size, modified int64 }

// folder is the log directory of one task in one allocation.
type folder interface {
	list(ctx context.Context) ([]file, error)
	read(ctx context.Context, name string, offset, limit int64) ([]byte, error)
}

// cursor reads one worker's log across its rotations.
type cursor struct {
	folder folder
	name   string
	// files is the log's files, oldest first, as last listed.
	files []file
	// The file being read is the one after finished. overlap is its last bytes before offset.
	finished stamp
	// sameStamp counts the finished files with that stamp, as several can be filled in one tick of the clock.
	sameStamp int
	offset    int64
	overlap   []byte
	// caughtUp ends a round, so that a worker that never pauses cannot hold the others up.
	caughtUp bool
	// skipped is set when lines were deleted before they could be read.
	skipped bool

	buffer []byte
	marker workerlog.Marker
}

// logsIn groups a listing by log, with each log's files oldest first.
func logsIn(listing []file) map[string][]file {
	age := func(f file) int {
		_, age, _ := workerlog.ParseFileName(f.name)
		return age
	}
	logs := map[string][]file{}
	for _, f := range listing {
		if name, _, ok := workerlog.ParseFileName(f.name); ok {
			logs[name] = append(logs[name], f)
		}
	}
	for _, files := range logs {
		slices.SortFunc(files, func(a, b file) int { return cmp.Compare(age(b), age(a)) })
	}
	return logs
}

// peek returns the next whole line that is not a marker, or nil if this round has no more.
func (c *cursor) peek(ctx context.Context) ([]byte, error) {
	for {
		end := bytes.IndexByte(c.buffer, '\n') + 1
		switch {
		case end > 0:
			line := c.buffer[:end]
			if !bytes.HasPrefix(line, []byte(workerlog.MarkerPrefix)) {
				return line, nil
			}
			marker, ok := workerlog.ParseMarker(string(line))
			if !ok {
				return line, nil
			}
			c.marker, c.buffer = marker, c.buffer[end:]
		case len(c.buffer) >= maxLineBytes:
			c.endLine()
		case c.caughtUp:
			c.buffer = bytes.Clone(c.buffer) // lets go of the chunk
			return nil, nil
		default:
			if err := c.fill(ctx); err != nil {
				c.caughtUp = true
				return nil, err
			}
		}
	}
}

func (c *cursor) endLine() {
	if len(c.buffer) > 0 && c.buffer[len(c.buffer)-1] != '\n' {
		c.buffer = append(c.buffer, '\n')
	}
}

// fill reads one more chunk, or moves to the next file, or finds that it has caught up.
func (c *cursor) fill(ctx context.Context) error {
	for range maxAttempts {
		at := c.position()
		if at == len(c.files) {
			break
		}
		current := c.files[at]
		newest := current.name == c.name
		if current.size == c.offset && newest {
			break
		}
		start := c.offset - int64(len(c.overlap))
		end := min(current.size, c.offset+chunkBytes)
		var data []byte
		var readErr error
		if end > start {
			data, readErr = c.folder.read(ctx, current.name, start, end-start)
		}
		rotated, err := c.relist(ctx)
		switch {
		case err != nil:
			return err
		case rotated:
			continue
		case readErr != nil:
			return readErr
		case !bytes.HasPrefix(data, c.overlap):
			c.skipped = true
			c.rewind()
			return nil
		}
		c.buffer = append(c.buffer, data[len(c.overlap):]...)
		c.offset, c.overlap = start+int64(len(data)), bytes.Clone(data[max(len(data)-overlapBytes, 0):])
		switch {
		case c.offset < end, c.offset == current.size && newest:
			c.caughtUp = true
		case c.offset == current.size:
			if c.finished != current.stamp {
				c.finished, c.sameStamp = current.stamp, 0
			}
			c.sameStamp++
			c.rewind()
		}
		return nil
	}
	c.caughtUp = true
	return nil
}

// position returns the index of the file being read. If the last finished file was deleted, it
// returns the oldest, and the overlap shows whether that is still the same file.
func (c *cursor) position() (at int) {
	sameStamp := 0
	for i, f := range c.files {
		if f.name != c.name && f.stamp == c.finished && sameStamp < c.sameStamp {
			at, sameStamp = i+1, sameStamp+1
		}
	}
	return at
}

func (c *cursor) rewind() {
	c.offset, c.overlap = 0, nil
	c.endLine()
}

// relist reports whether names have moved to other files since the last listing.
func (c *cursor) relist(ctx context.Context) (bool, error) {
	listing, err := c.folder.list(ctx)
	if err != nil {
		return false, err
	}
	before := c.files
	c.files = logsIn(listing)[c.name]
	return !slices.EqualFunc(before, c.files, func(a, b file) bool {
		return a == b || (a.name == c.name && b.name == c.name && b.size >= a.size)
	}), nil
}
