package agent

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/agent/member"
	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

// connect makes no request.
func connect(spec *api.Spec) (*client.Source, error) {
	// Set only now, these never show in /proc.
	for name, value := range spec.ClientEnv {
		if err := os.Setenv(name, value); err != nil {
			return nil, err
		}
	}
	return client.NewSource(spec.Consul, spec.Nomad, spec.QuotaFile), nil
}

func (a *agent) newMember() (participant, error) {
	spec := &a.spec
	consul, consulErr := a.clients.Consul()
	nomad, nomadErr := a.clients.Nomad()
	if err := errors.Join(consulErr, nomadErr); err != nil {
		return nil, err
	}
	keys := store.Open(consul, spec.Prefix, spec.Job)
	keys.Token, keys.Notify = a.clients.ConsulToken, a.events.add
	return member.New(member.Config{
		Self: spec.Self, Slots: spec.Slots, Workers: a.workers, SawRun: a.workers.sawRun, OpenPeers: member.TCPPeers,
		Store: member.ConsulStore(keys), KeepState: a.workers.keepState,
		Notify: a.events.add, Log: slog.Default(),
		WatchJob: func(ctx context.Context, report func(*run.Job)) {
			away := false
			ctx = client.WithIdentity(ctx, spec.Identity)
			nomadjob.Watch(ctx, nomad, spec.Job.Namespace, spec.Job.Job, func(job *run.Job, err error) {
				if err != nil && !away {
					a.events.add("The run keeps the count that it last saw, as Nomad's API does not give the job: " +
						err.Error())
				}
				away = err != nil
				report(job)
			})
		},
	}), nil
}
