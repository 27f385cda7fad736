package project

import (
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"nomad-driver-elastic/internal/base/registry"
)

// Progress is told how many bytes of a step are done.
type Progress func(step string, done, total int64)

// Push puts the project into a repository as an image of one layer, unless it is there. It returns that
// image by its digest.
func (p *Project) Push(ctx context.Context, repository name.Repository, progress Progress) (reference string, sent bool, err error) {
	// The tag is that of the content, so an unchanged project is not even compressed.
	hash := sha256.New()
	if err := p.writeTar(&meter{Writer: hash, ctx: ctx, report: func(done int64) { progress("Reading", done, p.Size) }}); err != nil {
		return "", false, err
	}
	tag, options := repository.Tag(fmt.Sprintf("project-%x", hash.Sum(nil))), registry.Options(ctx, authn.DefaultKeychain)
	if found, err := remote.Head(tag, options...); err == nil {
		return repository.Digest(found.Digest.String()).Name(), false, nil
	} else if err = registry.Explain(err); !errors.Is(err, registry.ErrUnknown) && !errors.Is(err, registry.ErrRefused) {
		return "", false, err
	}

	file, err := os.CreateTemp("", "elastic-project-")
	if err != nil {
		return "", false, err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	if err := errors.Join(p.compress(ctx, file, progress), file.Close()); err != nil {
		return "", false, err
	}
	layer, err := tarball.LayerFromFile(file.Name())
	if err != nil {
		return "", false, err
	}
	image, err := mutate.AppendLayers(empty.Image, layer)
	if err != nil {
		return "", false, err
	}
	digest, err := image.Digest()
	if err != nil {
		return "", false, err
	}
	updates, written := make(chan v1.Update, 16), make(chan error, 1)
	go func() { written <- remote.Write(tag, image, append(options, remote.WithProgress(updates))...) }()
	for {
		select {
		case update, open := <-updates:
			if !open {
				updates = nil
			} else if update.Error == nil {
				progress("Sending", update.Complete, update.Total)
			}
		case err := <-written:
			return repository.Digest(digest.String()).Name(), true, registry.Explain(err)
		}
	}
}

func (p *Project) compress(ctx context.Context, to io.Writer, progress Progress) error {
	compressed, err := gzip.NewWriterLevel(to, gzip.BestSpeed)
	if err == nil {
		err = p.writeTar(&meter{Writer: compressed, ctx: ctx, report: func(done int64) { progress("Compressing", done, p.Size) }})
	}
	if err != nil {
		return err
	}
	return compressed.Close()
}

// meter also lets Ctrl-C end a long step.
type meter struct {
	io.Writer
	ctx    context.Context
	report func(done int64)
	done   int64
}

func (m *meter) Write(data []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	m.done += int64(len(data))
	m.report(m.done)
	return m.Writer.Write(data)
}
