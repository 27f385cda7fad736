package output

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"nomad-driver-elastic/internal/base/workerlog"
)

// LogFile writes one worker's log and rotates it between lines. It is not safe for concurrent use.
type LogFile struct {
	Path string
	// MaxFiles counts the current file too.
	MaxFiles int
	MaxBytes int64
	// AsUser runs file operations with the rights of the task's user, who can change the directory.
	AsUser func(func() error) error

	file *os.File
	size int64
	// heading is the marker to repeat at the top of a new file, or after a failed write.
	heading []byte
	// torn is set while the file ends in the middle of a line.
	torn bool
}

// Write appends whole lines.
func (l *LogFile) Write(lines []byte) (int, error) {
	written := 0
	for written < len(lines) {
		n, err := l.writeSome(lines[written:])
		written += n
		if err != nil {
			l.rememberMarker(lines[written:])
			l.Close()
			return written, err
		}
	}
	return written, nil
}

// writeSome writes the lines that fit into the current file, or else into the next.
func (l *LogFile) writeSome(lines []byte) (int, error) {
	if l.file == nil || l.unlinked() {
		if err := l.open(lines); err != nil {
			return 0, err
		}
	}
	fit := wholeLines(lines, l.MaxBytes-l.size)
	if fit == 0 {
		if err := l.AsUser(l.rotate); err != nil {
			return 0, err
		}
		if err := l.open(lines); err != nil {
			return 0, err
		}
		// A line that is longer than a whole file gets one to itself.
		fit = max(wholeLines(lines, l.MaxBytes-l.size), len(firstLine(lines)))
	}
	n, err := l.append(lines[:fit])
	l.rememberMarker(lines[:n])
	return n, err
}

func (l *LogFile) append(text []byte) (int, error) {
	n, err := l.file.Write(text)
	l.size += int64(n)
	if n > 0 {
		l.torn = text[n-1] != '\n'
	}
	return n, err
}

// unlinked is true once someone has deleted the log, as an operator does to free a full disk.
func (l *LogFile) unlinked() bool {
	var stat syscall.Stat_t
	return syscall.Fstat(int(l.file.Fd()), &stat) == nil && stat.Nlink == 0
}

func (l *LogFile) open(next []byte) error {
	l.Close()
	err := l.AsUser(func() error {
		if err := os.MkdirAll(filepath.Dir(l.Path), 0o755); err != nil {
			return err
		}
		if info, err := os.Lstat(l.Path); err == nil && !info.Mode().IsRegular() {
			if err := os.Remove(l.Path); err != nil {
				return err
			}
		}
		// The flags and the second check cover a link or a FIFO that is put there just now.
		file, err := os.OpenFile(l.Path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o644)
		if err != nil {
			return err
		}
		info, err := file.Stat()
		if err != nil || !info.Mode().IsRegular() {
			return errors.Join(fmt.Errorf("%s is not a regular file", l.Path), err, file.Close())
		}
		l.file, l.size = file, info.Size()
		return nil
	})
	if err != nil {
		return err
	}
	var opening []byte
	if l.torn && l.size > 0 {
		opening = []byte{'\n'}
	}
	if _, marked := workerlog.ParseMarker(string(firstLine(next))); !marked {
		opening = append(opening, l.heading...)
	}
	_, err = l.append(opening)
	return err
}

func (l *LogFile) rotate() error {
	oldest := max(l.MaxFiles, 1) - 1
	if err := os.Remove(workerlog.Rotated(l.Path, oldest)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for age := oldest; age > 0; age-- {
		err := os.Rename(workerlog.Rotated(l.Path, age-1), workerlog.Rotated(l.Path, age))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (l *LogFile) rememberMarker(lines []byte) {
	for at := 0; ; at++ {
		next := bytes.Index(lines[at:], []byte(workerlog.MarkerPrefix))
		if next < 0 {
			return
		}
		at += next
		if at > 0 && lines[at-1] != '\n' {
			continue
		}
		if marker, ok := workerlog.ParseMarker(string(firstLine(lines[at:]))); ok {
			marker.Continued = true
			l.heading = []byte(marker.String() + "\n")
		}
	}
}

// Close closes the file. The next Write opens it again.
func (l *LogFile) Close() {
	if l.file != nil {
		_ = l.file.Close() // nothing is buffered
		l.file = nil
	}
}

// wholeLines returns the length of the leading lines that fit into room.
func wholeLines(lines []byte, room int64) int {
	if int64(len(lines)) <= room {
		return len(lines)
	}
	return bytes.LastIndexByte(lines[:max(room, 0)], '\n') + 1
}

func firstLine(lines []byte) []byte {
	if end := bytes.IndexByte(lines, '\n'); end >= 0 {
		return lines[:end+1]
	}
	return lines
}
