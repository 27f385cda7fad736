package driver

import (
	"context"
	"errors"

	"nomad-driver-elastic/internal/janitor"
)

func (d *driver) collectEndedJobs(ctx context.Context, s *settings) {
	keep := janitor.DefaultKeep
	janitor.Run(ctx, keep, func() (janitor.Janitor, error) {
		consul, consulErr := s.consulClient()
		nomad, nomadErr := s.nomadClient()
		return janitor.Janitor{Consul: consul, Nomad: nomad, Prefix: s.Prefix, Keep: keep}, errors.Join(consulErr, nomadErr)
	}, d.log.Named("janitor"))
}
