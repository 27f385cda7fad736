package testimage

import (
	"context"
	_ "embed" // for the script
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

//go:embed repack.py
var repackScript string

// inRealDir resolves links above an interpreter, which then finds all its files under one path.
func inRealDir(python string) string {
	dir, err := filepath.EvalSymlinks(filepath.Dir(python))
	if err != nil {
		return python
	}
	return filepath.Join(dir, filepath.Base(python))
}

func repack(ctx context.Context, python string, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, inRealDir(python), append([]string{"-c", repackScript}, args...)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("repacking the environment of %s: %w: %s", python, err, output)
	}
	return strings.TrimSpace(string(output)), nil
}

// Wheels writes a package of an interpreter's, and those that it needs, to dir.
func Wheels(ctx context.Context, python, name, dir string) error {
	_, err := repack(ctx, python, "wheels", dir, name)
	return err
}

// Python is an image with a shell, and an interpreter at the path that it has here, with its PyTorch if it
// has one. The large layer is kept in dir. site is the interpreter's directory for packages.
func Python(ctx context.Context, python, dir string) (image Image, site string, err error) {
	shell, err := Shell()
	if err != nil {
		return image, "", err
	}
	layer := &plainLayer{path: filepath.Join(dir, "python.tar")}
	if site, err = repack(ctx, python, "layer", layer.path); err != nil {
		return image, "", err
	}
	file, err := os.Open(layer.path)
	if err != nil {
		return image, "", err
	}
	defer func() { _ = file.Close() }()
	layer.digest, layer.size, err = v1.SHA256(file)
	return Image{Layers: []v1.Layer{shell, layer}, Env: []string{"PATH=" + filepath.Dir(inRealDir(python)) + ":/bin"}}, site, err
}

// plainLayer is not compressed, which would take most of a test's time.
type plainLayer struct {
	path   string
	digest v1.Hash
	size   int64
}

func (l *plainLayer) Digest() (v1.Hash, error)             { return l.digest, nil }
func (l *plainLayer) DiffID() (v1.Hash, error)             { return l.digest, nil }
func (l *plainLayer) Size() (int64, error)                 { return l.size, nil }
func (l *plainLayer) Compressed() (io.ReadCloser, error)   { return os.Open(l.path) }
func (l *plainLayer) Uncompressed() (io.ReadCloser, error) { return os.Open(l.path) }
func (l *plainLayer) MediaType() (types.MediaType, error)  { return types.OCIUncompressedLayer, nil }
