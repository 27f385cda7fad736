package agent

import (
	"context"
	"log/slog"
	"os"

	"nomad-driver-elastic/internal/agent/member"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

func (a *agent) newMember() (participant, error) {
	spec := &a.spec
	// Set only now, these never show in /proc.
	for name, value := range spec.ClientEnv {
		if err := os.Setenv(name, value); err != nil {
			return nil, err
		}
	}
	consul, err := spec.Consul.Consul()
	if err != nil {
		return nil, err
	}
	nomad, err := spec.Nomad.Nomad()
	if err != nil {
		return nil, err
	}
	return member.New(member.Config{
		Self: spec.Self, Slots: spec.Slots, Workers: a.pool, OpenPeers: member.TCPPeers,
		Store:  member.ConsulStore(store.Open(consul, spec.Prefix, spec.Job)),
		Notify: a.events.add, Log: slog.Default(),
		WatchJob: func(ctx context.Context, report func(*run.Job)) {
			away := false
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
