package prepare

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"nomad-driver-elastic/internal/host/cache"
	"nomad-driver-elastic/internal/host/image"
	"nomad-driver-elastic/internal/host/sandbox"
)

func (p *Preparation) enterImage(ctx context.Context) error {
	reference := p.task.Config.Image
	step := "pulling " + reference
	name, digest, byDigest := strings.Cut(reference, "@")
	if !byDigest {
		var err error
		digest, err = p.run.Pin(ctx, "image-"+cache.Name(reference), func() (string, error) {
			resolved, err := p.pull(ctx, step, image.Resolve, reference)
			return resolved.Digest, err
		})
		if err != nil {
			return err
		}
	}
	pulled, err := p.pull(ctx, step, image.PullImage, name+"@"+digest)
	if err != nil {
		return err
	}
	drivers := p.spec.Environment.Drivers
	root := sandbox.Image{Links: drivers.Links, OwnLoaderCache: len(drivers.LibraryDirs) > 0}
	for _, name := range pulled.Layers {
		layer := image.Layer(p.spec.Environment.Cache, name)
		root.Layers, p.held = append(root.Layers, layer.Files()), append(p.held, layer)
	}
	for _, file := range drivers.Mounts {
		root.Mounts = append(root.Mounts, sandbox.Mount{HostPath: file.Host, TaskPath: file.Task, ReadOnly: file.ReadOnly})
	}
	if err := p.sandbox.EnterImage(root); err != nil {
		return err
	}
	p.imageDigest = digest
	for _, entry := range append(pulled.Env, "PATH="+sandbox.DefaultPath) {
		name, value, _ := strings.Cut(entry, "=")
		if _, set := p.task.Env[name]; !set {
			p.task.Env[name] = value
		}
	}
	p.run.Notify("The image is " + name + "@" + digest)
	if root.OwnLoaderCache {
		return p.updateLoaderCache(ctx, drivers.LibraryDirs)
	}
	return nil
}

// updateLoaderCache runs the image's own ldconfig, which knows its loader's format, as the task's user.
// The directories that it is given come first, so the host's driver wins over a copy in the image.
func (p *Preparation) updateLoaderCache(ctx context.Context, dirs []string) error {
	// Ubuntu's ldconfig is a wrapper for the first. An image with musl has no cache.
	for _, program := range []string{"/sbin/ldconfig.real", "/sbin/ldconfig"} {
		if !p.canRun(program) || !p.hasContent(sandbox.LoaderCache) {
			continue
		}
		argv := append([]string{program, "-X", "-C", sandbox.LoaderCache}, dirs...)
		if _, err := p.runAsUser(ctx, "/", nil, func(string) {}, argv...); err != nil {
			return fmt.Errorf("adding the host's driver to the loader's cache: %w", err)
		}
		return nil
	}
	dirs = append(filepath.SplitList(p.task.Env["LD_LIBRARY_PATH"]), dirs...)
	p.task.Env["LD_LIBRARY_PATH"] = strings.Join(dirs, ":")
	return nil
}

func (p *Preparation) hasContent(path string) bool {
	text, _ := p.read(path)
	return len(text) > 0
}
