package testimage

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"os"
	"os/exec"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// File is an entry of a layer. It is a regular file that all can read and run, unless the header says otherwise.
type File struct {
	tar.Header
	Content string
}

// Text is a regular file.
func Text(path, content string) File { return File{tar.Header{Name: path}, content} }

// Link is a symbolic link.
func Link(path, target string) File {
	return File{Header: tar.Header{Name: path, Typeflag: tar.TypeSymlink, Linkname: target}}
}

// Layer panics at a header that no archive can hold.
func Layer(files ...File) v1.Layer {
	var buffer bytes.Buffer
	compressed, err := gzip.NewWriterLevel(&buffer, gzip.BestSpeed)
	archive := tar.NewWriter(compressed)
	for _, file := range files {
		file.Size, file.Mode = int64(len(file.Content)), cmp.Or(file.Mode, 0o755)
		err = errors.Join(err, archive.WriteHeader(&file.Header))
		_, writeErr := archive.Write([]byte(file.Content))
		err = errors.Join(err, writeErr)
	}
	if err := errors.Join(err, archive.Close(), compressed.Close()); err != nil {
		panic(err)
	}
	return static.NewLayer(buffer.Bytes(), types.OCILayer)
}

// Shell is BusyBox with its commands in /bin. It needs a static build of that on PATH.
func Shell() (v1.Layer, error) {
	path, err := exec.LookPath("busybox")
	if err != nil {
		return nil, err
	}
	program, err := os.ReadFile(path)
	commands, listErr := exec.Command(path, "--list").Output()
	files := []File{Text("bin/busybox", string(program))}
	for command := range strings.FieldsSeq(string(commands)) {
		if command != "busybox" {
			files = append(files, Link("bin/"+command, "busybox"))
		}
	}
	return Layer(files...), errors.Join(err, listErr)
}
