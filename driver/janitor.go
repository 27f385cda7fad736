package driver

import (
	"context"
	"errors"

	"nomad-driver-elastic/internal/cluster/janitor"
)

func (d *driver) collectEndedJobs(ctx context.Context, s *settings) {
	janitor.Run(ctx, s.keepEnded, func() (janitor.Janitor, error) {
		consul, consulErr := s.clients.Consul()
		nomad, nomadErr := s.clients.Nomad()
		j := janitor.Janitor{Consul: consul, Nomad: nomad, Prefix: s.Prefix, Keep: s.keepEnded}
		return j, errors.Join(consulErr, nomadErr)
	}, d.log.Named("janitor"))
}
