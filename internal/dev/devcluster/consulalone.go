package devcluster

import (
	"context"
	"errors"
	"io"

	"nomad-driver-elastic/internal/dev/toolchain"
)

// StartConsulAlone returns a cluster that has Consul and nothing else. It reports a download on progress.
func StartConsulAlone(ctx context.Context, progress io.Writer) (*Cluster, error) {
	cache, err := toolchain.CacheDir()
	if err != nil {
		return nil, err
	}
	c := &Cluster{}
	if c.Tools.Consul, err = toolchain.Consul.Ensure(ctx, cache, progress); err != nil {
		return nil, err
	}
	if err = c.prepare(); err == nil {
		err = c.StartConsul(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}
