package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"

	"nomad-driver-elastic/internal/base/registry"
	"nomad-driver-elastic/internal/base/retry"
	"nomad-driver-elastic/internal/host/cache"
)

const (
	layersKind, projectsKind = "layers", "projects"
	// stallTime is how long a download may bring nothing.
	stallTime = time.Minute
	tries     = 3
)

var errCutOff = errors.New("its download was cut off or damaged")

// Layer returns the cache's entry for one of Image.Layers. Its files are fit for overlayfs.
func Layer(c cache.Cache, name string) cache.Entry { return c.Entry(layersKind, name) }

// Project is Layer for a project, which stays an archive. It also returns that archive's path.
func Project(c cache.Cache, name string) (cache.Entry, string) {
	entry := c.Entry(projectsKind, name)
	return entry, filepath.Join(entry.Files(), "archive")
}

func (p *puller) fetch(ctx context.Context, described v1.Descriptor) error {
	layer, err := p.remote.Layer(ctx, p.reference.Context().Digest(described.Digest.String()))
	if err != nil {
		return registry.Explain(err)
	}
	entry := Layer(p.Cache, described.Digest.Hex)
	store := func(from io.Reader) error { return p.unpack(ctx, entry.Files(), from) }
	if p.Action == PullProject {
		var path string
		entry, path = Project(p.Cache, described.Digest.Hex)
		store = func(from io.Reader) error { return save(path, from) }
	}
	if err := p.holder.Hold(entry); err != nil {
		return err
	}
	var built bool
	for try, pauses := 1, retry.New(500*time.Millisecond, 5*time.Second); ; try++ {
		built, err = entry.Build(func() error { return p.download(layer, described.Size, store) })
		if !errors.Is(err, errCutOff) || try == tries || !pauses.Wait(ctx) {
			break
		}
	}
	if err != nil {
		return err
	}
	if built {
		return errors.Join(p.noteOrigin(entry), p.Cache.Collect())
	}
	if size, _ := entry.Size(); p.unpacked.Add(size) > p.Cache.MaxBytes {
		return p.tooLarge()
	}
	return p.proveAccess(entry, layer, described.Size)
}

// origins are the marks of an entry that came from this repository, and from this registry.
func (p *puller) origins(entry cache.Entry) (repository, registry string) {
	from := p.reference.Context()
	return entry.Path("from-" + cache.Name(from.Name())), entry.Path("from-" + cache.Name(from.RegistryStr()))
}

func (p *puller) noteOrigin(entry cache.Entry) error {
	repository, registry := p.origins(entry)
	return errors.Join(os.WriteFile(repository, nil, 0o600), os.WriteFile(registry, nil, 0o600))
}

// proveAccess keeps a manifest from getting a private layer by naming it. A registry that has served the
// layer is believed. Any other could be the job's own, and has to serve it.
func (p *puller) proveAccess(entry cache.Entry, layer v1.Layer, size int64) error {
	fromRepository, fromRegistry := p.origins(entry)
	switch {
	case exists(fromRepository):
	case exists(fromRegistry):
		if has, err := partial.Exists(layer); err != nil {
			return registry.Explain(err)
		} else if !has {
			return registry.ErrUnknown
		}
	default:
		if err := p.download(layer, size, func(io.Reader) error { return nil }); err != nil {
			return err
		}
		return p.noteOrigin(entry)
	}
	p.fetched.Add(size)
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// download succeeds only if all that came has the layer's digest.
func (p *puller) download(layer v1.Layer, size int64, store func(io.Reader) error) error {
	body, err := layer.Compressed()
	if err != nil {
		return registry.Explain(err)
	}
	defer func() { _ = body.Close() }()
	stalled := time.AfterFunc(stallTime, func() { _ = body.Close() })
	defer stalled.Stop()
	// One byte more lets the library see the end, where it checks the digest.
	from := &meter{Reader: io.LimitReader(body, size+1), all: &p.fetched, stalled: stalled}
	if err = store(from); err == nil {
		_, err = io.Copy(io.Discard, from)
	}
	switch {
	case errors.Is(err, syscall.ENOSPC):
	case from.err != nil:
		err = fmt.Errorf("%w: %v", errCutOff, from.err)
	case err == nil && from.count > size:
		err = errors.New("it is longer than the manifest says")
	}
	if err != nil {
		p.fetched.Add(-from.count)
	}
	return err
}

// meter counts a download, and keeps its error apart from those of unpacking.
type meter struct {
	io.Reader
	all     *atomic.Int64
	stalled *time.Timer
	count   int64
	err     error
}

func (m *meter) Read(buffer []byte) (int, error) {
	m.stalled.Reset(stallTime)
	n, err := m.Reader.Read(buffer)
	m.stalled.Stop()
	m.count += int64(n)
	m.all.Add(int64(n))
	if err != nil && err != io.EOF {
		m.err = err
	}
	return n, err
}

func save(path string, from io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, from)
	return errors.Join(err, file.Close())
}
