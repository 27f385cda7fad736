package driver

import (
	"context"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/queue"
)

// runBackground starts the work that only the plugin process that stays may do.
func (d *driver) runBackground(ctx context.Context, s *settings) {
	go d.serveMetrics(ctx, s)
	if !s.Consul.Enabled {
		return
	}
	go d.collectEndedJobs(ctx, s)
	// The fingerprint reports what keeps a client from being made.
	consul, consulErr := s.consulClient()
	nomad, nomadErr := s.nomadClient()
	for consulErr != nil || nomadErr != nil {
		if !wake.Sleep(ctx, probeWhenUnhealthy) {
			return
		}
		consul, consulErr = s.consulClient()
		nomad, nomadErr = s.nomadClient()
	}
	arbiter := &queue.Arbiter{Settings: s.gang, Consul: consul, Nomad: nomad, Prefix: s.Prefix, Logger: d.log.Named("gang"), Tasks: d.gangTasks}
	go arbiter.Run(ctx)
}

func (d *driver) gangTasks() (tasks []queue.Task) {
	for _, t := range d.liveTasks() {
		if !t.Static {
			tasks = append(tasks, queue.Task{Job: t.Job, Member: t.Member, Notify: func(message string) { d.events.say(t.config, message) }})
		}
	}
	return tasks
}
