package prepare

import (
	"compress/gzip"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/host/image"
)

// unpackProject does so once in an allocation, so that a task that restarts finds its files as it left them.
func (p *Preparation) unpackProject(ctx context.Context) error {
	source, done := p.task.Config.Project, filepath.Join(p.spec.ScratchDir, "project")
	if unpacked, _ := p.read(done); string(unpacked) == source {
		return nil
	}
	file, err := p.openProject(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	p.run.Progress("unpacking the project", "")
	archive, err := gzip.NewReader(file)
	if err != nil {
		return fmt.Errorf("want a .tar.gz: %w", err)
	}
	err = p.sandbox.AsUser(func() error {
		if err := os.MkdirAll(p.spec.WorkDir, 0o755); err != nil {
			return err
		}
		// The limit is on the files' content, and each file costs a little more.
		return image.UnpackProject(ctx, p.spec.WorkDir, archive, 2*jobspec.MaxProjectBytes)
	})
	if err != nil {
		return err
	}
	return p.write(done, source)
}

func (p *Preparation) openProject(ctx context.Context) (*os.File, error) {
	reference, inRegistry := jobspec.ProjectReference(p.task.Config.Project)
	if !inRegistry {
		return p.open(p.inTask(p.task.Config.Project))
	}
	pulled, err := p.pull(ctx, "pulling the project", image.PullProject, reference)
	if err != nil {
		return nil, err
	}
	_, path := image.Project(p.spec.Environment.Cache, pulled.Layers[0])
	return os.Open(path)
}
