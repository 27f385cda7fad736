package driver

import (
	"context"

	"nomad-driver-elastic/internal/cluster/queue"
)

// runBackground does the work that belongs to the node, not to one task. Nomad also starts
// short-lived processes of the plugin, and those must not call it.
func (d *driver) runBackground(ctx context.Context, s *settings) {
	go d.serveMetrics(ctx, s)
	if !s.Consul.Enabled {
		return
	}
	go d.collectEndedJobs(ctx, s)
	arbiter := &queue.Arbiter{
		Settings: s.gang, Consul: s.clients.Consul, Nomad: s.clients.Nomad, Prefix: s.Prefix,
		Logger: d.log.Named("gang"), Tasks: d.queueTasks,
	}
	arbiter.Run(ctx)
}

func (d *driver) queueTasks() (tasks []queue.Task) {
	for _, t := range d.liveTasks() {
		if !t.Static {
			notify := func(message string) { d.events.say(t.config, message) }
			tasks = append(tasks, queue.Task{Job: t.Job, Member: t.Member, Notify: notify})
		}
	}
	return tasks
}
