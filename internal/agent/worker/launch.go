package worker

import (
	"maps"
	"slices"
	"time"

	"nomad-driver-elastic/internal/agent/worker/cause"
	"nomad-driver-elastic/internal/agent/worker/hang"
	"nomad-driver-elastic/internal/agent/worker/output"
	"nomad-driver-elastic/internal/agent/worker/preload"
	"nomad-driver-elastic/internal/base/workerlog"
	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/host/sandbox"
)

// start says whether the worker's process is running. If it cannot be started, that is a failure.
func (w *worker) start() bool {
	g, p := w.group, w.group.pool
	if store := w.launch.Store; store != "" {
		g.storeWait.Do(func() { g.awaitStore(store) })
	}
	err := w.awaitPeers()
	if g.stop.given.Err() != nil {
		return false
	}
	if err != nil {
		w.blame(&run.Failure{NotStarted: true, Symptom: true, Summary: cause.Summary(err.Error()), At: time.Now()})
		return false
	}
	if config := p.config.Task.Config; config.HangTimeout > 0 {
		w.progress = hang.NewProgress(p.hangLimits(), time.Now())
		w.heartbeat = p.heartbeat(w.localRank)
	}
	route := p.logs.begin(w.launch.LogName, workerlog.Marker{Generation: g.generation.Number, Rank: w.launch.Rank})
	route.Observe = w.observe
	pipes, err := w.spawn()
	if err != nil {
		route.Log.PutAlways([]byte("[elastic] could not start: " + cause.Summary(err.Error()) + "\n"))
		w.blame(&run.Failure{NotStarted: true, Summary: cause.Summary(err.Error()), At: g.started})
		return false
	}
	w.relay = output.NewRelay(pipes, route)
	g.add(w)
	return true
}

func (w *worker) observe(stream output.Stream, lines []byte, at time.Time) {
	w.transcript.Observe(int(stream), lines, at)
	if w.progress != nil {
		w.progress.Printed(lines, at)
	}
}

// spawn takes over a warm interpreter, or else starts a process.
func (w *worker) spawn() (pipes *output.Pipes, err error) {
	p := w.group.pool
	p.addOwnEnv(w.launch.Env, w.localRank)
	if p.warm != nil {
		w.process, pipes = p.warm.Take(w.group.stop.given, w.localRank, w.launch.Argv, w.launch.Env)
		if w.process != nil {
			return pipes, nil
		}
	}
	command := sandbox.Command{Argv: w.launch.Argv, Dir: p.config.WorkDir}
	w.process, pipes, err = output.Start(p.config.Sandbox, command, w.launch.Env)
	if err == nil && w.launch.CheckProcess != nil {
		go w.checkWrapped()
	}
	return pipes, err
}

// addOwnEnv adds the variables that come from the pool, not from the framework.
func (p *Pool) addOwnEnv(env map[string]string, localRank int) {
	env["ELASTIC_HEARTBEAT_FILE"] = p.heartbeatFile(localRank)
	if p.config.State != nil {
		p.config.State.AddEnv(env)
	}
	if _, set := env["PYTHONFAULTHANDLER"]; !set && p.config.Task.Config.HangTimeout > 0 {
		env["PYTHONFAULTHANDLER"] = "1"
	}
}

func (p *Pool) warmConfig() preload.Config {
	task := p.config.Task
	config := preload.Config{
		Sandbox: p.config.Sandbox,
		Argv:    append([]string{task.Config.Command}, task.Config.Args...),
		Dir:     p.config.WorkDir,
		HookDir: p.config.ScratchDir + "/preload",
		Modules: task.Config.Preload,
		Timeout: task.Config.StartTimeout,
		Notify:  p.events.post,
		Changed: p.changed.Raise,
	}
	for localRank := range task.Workers {
		env := framework.BaseEnv(task, localRank)
		p.addOwnEnv(env, localRank)
		config.Envs = append(config.Envs, env)
	}
	config.Variables = generationVariables(task, p.state.Ports)
	return config
}

// generationVariables names what a generation adds to a worker's environment, going by a generation
// of this member alone. Where a framework accepts no such thing, the names come from the first real one.
func generationVariables(task framework.Task, reserved run.Ports) []string {
	role := task.Config.Role
	alone := run.Generation{
		Number:    1,
		LeadPorts: map[string]int{role: reserved.Lead},
		Seats:     []run.Seat{{Role: role, Address: task.Address, Workers: task.Workers, Ports: reserved.Own}},
	}
	launches, err := framework.Workers(task, alone, 0, "")
	if err != nil {
		return nil
	}
	added, base := launches[0].Env, framework.BaseEnv(task, 0)
	maps.DeleteFunc(added, func(name, value string) bool {
		before, set := base[name]
		return set && before == value
	})
	return slices.Sorted(maps.Keys(added))
}
