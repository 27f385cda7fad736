package worker

import (
	"syscall"
	"time"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/host/proc"
)

// wrapperCheckInterval is well below the time that a framework takes to load.
const wrapperCheckInterval = 250 * time.Millisecond

// checkWrapped ends a worker whose wrapper has not passed its arguments on.
func (w *worker) checkWrapped() {
	for !w.awaitFor(w.group.stop.given, wrapperCheckInterval) && w.group.stop.given.Err() == nil {
		for _, pid := range proc.Tree(w.process.Pid) {
			done, err := w.launch.CheckProcess(proc.Arguments(pid))
			if err != nil {
				w.blame(&run.Failure{NotStarted: true, Summary: err.Error(), At: w.group.started})
				w.process.SignalGroup(syscall.SIGKILL)
			}
			if done {
				return
			}
		}
	}
}

// damagedScript names a script on the worker's command line that was saved in a form that cannot run.
func (w *worker) damagedScript() string {
	config := w.group.pool.config
	if err := config.Sandbox.CheckScripts(w.launch.Argv, config.WorkDir); err != nil {
		return err.Error()
	}
	return ""
}
