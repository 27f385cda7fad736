package project

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
)

// packedAt is every file's time, so that equal projects give equal archives. A zip cannot hold one before 1980.
var packedAt = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// writeTar leaves the directories to whoever unpacks it.
func (p *Project) writeTar(to io.Writer) error {
	archive := tar.NewWriter(to)
	for _, file := range slices.SortedFunc(slices.Values(p.Files), func(a, b File) int { return strings.Compare(a.Path, b.Path) }) {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: file.Path, Size: file.Size, Mode: 0o644, ModTime: packedAt}
		if file.Executable {
			header.Mode = 0o755
		}
		if file.Link != "" {
			header.Typeflag, header.Linkname = tar.TypeSymlink, file.Link
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if file.Link == "" {
			if err := copyFile(archive, file); err != nil {
				return err
			}
		}
	}
	return archive.Close()
}

func copyFile(to io.Writer, file File) error {
	source, err := os.Open(file.Source)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	if _, err = io.CopyN(to, source, file.Size); err == io.EOF {
		return fmt.Errorf("%q shrank while it was being read", file.Source)
	}
	return err
}

// ErrTooLarge is the error of Archive for a project that does not fit.
var ErrTooLarge = errors.New("the project is too large")

// Archive returns the project as a .tar.gz. It stops as soon as that is over a limit.
func (p *Project) Archive(limit int) ([]byte, error) {
	buffer := boundedBuffer{limit: limit}
	compressed := gzip.NewWriter(&buffer)
	err := p.writeTar(compressed)
	if err == nil {
		err = compressed.Close()
	}
	return buffer.content.Bytes(), err
}

type boundedBuffer struct {
	content bytes.Buffer
	limit   int
}

func (b *boundedBuffer) Write(data []byte) (int, error) {
	if b.content.Len()+len(data) > b.limit {
		return 0, ErrTooLarge
	}
	return b.content.Write(data)
}
