// Package toolchain finds or installs the programs that a local cluster is made of.
package toolchain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// Program is a HashiCorp program, and the version to install when PATH has none.
type Program struct{ Name, Version string }

// The pinned programs.
var (
	Nomad  = Program{"nomad", "1.11.3"}
	Consul = Program{"consul", "1.7.3"}
)

// Tools is where the parts of a cluster are.
type Tools struct {
	Nomad, Consul string
	// Plugins is the directory that holds the driver and the device plugin.
	Plugins string
}

// Find locates the plugins, Nomad and Consul. It reports downloads on progress.
func Find(ctx context.Context, progress io.Writer) (Tools, error) {
	plugins, err := PluginDir()
	if err != nil {
		return Tools{}, err
	}
	cache, err := CacheDir()
	if err != nil {
		return Tools{}, err
	}
	tools := Tools{Plugins: plugins}
	if tools.Nomad, err = Nomad.Ensure(ctx, cache, progress); err != nil {
		return Tools{}, err
	}
	if tools.Consul, err = Consul.Ensure(ctx, cache, progress); err != nil {
		return Tools{}, err
	}
	return tools, nil
}

// Ensure returns the program on PATH, or else the pinned version under cache, which it installs if need be.
// Several processes may call it at once.
func (p Program) Ensure(ctx context.Context, cache string, progress io.Writer) (string, error) {
	if path, err := exec.LookPath(p.Name); err == nil {
		return filepath.Abs(path)
	}
	prefix := filepath.Join(cache, p.Name+"-"+p.Version)
	binary, done := filepath.Join(prefix, "bin", p.Name), filepath.Join(prefix, ".installed")
	if exists(done) {
		return binary, nil
	}

	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(prefix + ".lock")
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return "", fmt.Errorf("waiting for another install of %s: %w", p.Name, err)
	}
	defer func() { _ = lock.Unlock() }()
	if exists(done) {
		return binary, nil
	}

	var failures []error
	for _, source := range sources() {
		if err := os.RemoveAll(prefix); err != nil {
			return "", err
		}
		_, _ = fmt.Fprintf(progress, "Installing %s %s from %s into %s\n", p.Name, p.Version, source.name, prefix)
		err := source.install(ctx, p, prefix, progress)
		if err == nil && !exists(binary) {
			err = fmt.Errorf("it left no %s", binary)
		}
		if err == nil {
			return binary, os.WriteFile(done, nil, 0o644)
		}
		failures = append(failures, fmt.Errorf("%s: %w", source.name, err))
	}
	return "", fmt.Errorf("could not install %[1]s %[2]s. Put %[1]s on PATH (https://developer.hashicorp.com/%[1]s/install), "+
		"or install micromamba and try again.\n%[3]w", p.Name, p.Version, errors.Join(failures...))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
