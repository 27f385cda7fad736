package image

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/sync/errgroup"

	"nomad-driver-elastic/internal/base/registry"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/host/cache"
)

const (
	// manifestTime bounds all that comes before the layers.
	manifestTime   = 2 * time.Minute
	parallelLayers = 3
	// maxLayers is Docker's own limit.
	maxLayers    = 127
	progressPace = 500 * time.Millisecond
)

type puller struct {
	Request
	holder cache.Holder
	report func(progress string)

	reference name.Reference
	remote    *remote.Puller
	// fetched counts compressed bytes, and unpacked what the image takes on disk.
	fetched, unpacked atomic.Int64
}

func (p *puller) run(ctx context.Context) (image Image, err error) {
	if p.reference, err = name.ParseReference(p.Reference); err != nil {
		return image, err
	}
	logins, err := keychain(p.Logins)
	if err != nil {
		return image, err
	}
	platform := v1.Platform{OS: "linux", Architecture: runtime.GOARCH}
	if p.remote, err = remote.NewPuller(append(registry.Options(ctx, logins), remote.WithPlatform(platform))...); err != nil {
		return image, err
	}
	image, layers, err := p.describe(ctx, platform)
	if errors.Is(err, registry.ErrRefused) {
		err = fmt.Errorf("%w; check the name, and the task's registry_auth or the client's Docker config", err)
	}
	if err != nil || p.Action == Resolve {
		return image, err
	}
	for _, layer := range layers {
		image.Layers = append(image.Layers, layer.Digest.Hex)
	}
	err = p.fetchAll(ctx, layers)
	if errors.Is(err, syscall.ENOSPC) {
		// What no task uses is worth less than this one.
		_ = cache.Cache{Dir: p.Cache.Dir}.Collect()
		err = p.fetchAll(ctx, layers)
	}
	return image, err
}

// describe asks the registry even if all is cached, as that is what shows the job's right to pull.
func (p *puller) describe(ctx context.Context, platform v1.Platform) (image Image, layers []v1.Descriptor, err error) {
	ctx, cancel := context.WithTimeout(ctx, manifestTime)
	defer cancel()
	found, err := p.remote.Get(ctx, p.reference)
	if err != nil {
		return image, nil, registry.Explain(err)
	}
	image.Digest = found.Digest.String()
	if found.MediaType.IsIndex() {
		if err := checkIndex(found, platform); err != nil {
			return image, nil, err
		}
	}
	chosen, err := found.Image()
	if err != nil {
		return image, nil, registry.Explain(err)
	}
	manifest, err := chosen.Manifest()
	if err != nil {
		return image, nil, registry.Explain(err)
	}
	switch count := len(manifest.Layers); {
	case p.Action == PullProject && count != 1:
		return image, nil, fmt.Errorf("it has %d layers, and a project has one", count)
	case p.Action == PullProject:
		return image, manifest.Layers, nil
	case count == 0 || count > maxLayers:
		return image, nil, fmt.Errorf("it has %d layers; want 1 to %d", count, maxLayers)
	}
	config, err := chosen.ConfigFile()
	if err != nil {
		return image, nil, registry.Explain(err)
	}
	if built := config.Platform(); built != nil && !built.Satisfies(platform) {
		return image, nil, otherPlatform([]string{built.String()}, platform)
	}
	image.Env = config.Config.Env
	return image, manifest.Layers, nil
}

func checkIndex(found *remote.Descriptor, platform v1.Platform) error {
	index, err := v1.ParseIndexManifest(strings.NewReader(string(found.Manifest)))
	if err != nil {
		return err
	}
	var others []string
	for _, entry := range index.Manifests {
		if entry.Platform == nil || entry.Platform.Satisfies(platform) {
			return nil
		}
		// Build tools list their attestations under this name.
		if entry.Platform.OS != "unknown" {
			others = append(others, entry.Platform.String())
		}
	}
	return otherPlatform(others, platform)
}

func otherPlatform(built []string, platform v1.Platform) error {
	return fmt.Errorf("it is built for %s, and this node is %s; build it with --platform %[2]s", strings.Join(built, ", "), platform)
}

func (p *puller) fetchAll(ctx context.Context, layers []v1.Descriptor) error {
	p.fetched.Store(0)
	p.unpacked.Store(0)
	var total int64
	for _, layer := range layers {
		total += layer.Size
	}
	if total > p.Cache.MaxBytes {
		return p.tooLarge()
	}
	group, ctx := errgroup.WithContext(ctx)
	go func() {
		for wake.Sleep(ctx, progressPace) {
			p.report(fmt.Sprintf("%s of %s", humanize.IBytes(uint64(min(p.fetched.Load(), total))), humanize.IBytes(uint64(total))))
		}
	}()
	group.SetLimit(parallelLayers)
	for i, layer := range layers {
		if slices.ContainsFunc(layers[:i], func(other v1.Descriptor) bool { return other.Digest == layer.Digest }) {
			p.fetched.Add(layer.Size)
			continue
		}
		group.Go(func() error {
			if err := p.fetch(ctx, layer); err != nil {
				return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (p *puller) tooLarge() error {
	return fmt.Errorf("it takes more than the plugin's cache.max_size of %s", humanize.IBytes(uint64(p.Cache.MaxBytes)))
}
