package worker

import (
	"cmp"
	"context"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/agent/worker/cause"
	"nomad-driver-elastic/internal/agent/worker/hang"
	"nomad-driver-elastic/internal/agent/worker/output"
	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/host/proc"
	"nomad-driver-elastic/internal/host/sandbox"
)

const (
	// exitAfterErrorTimeout is how long a worker that has raised may take to exit, once its peers have failed.
	exitAfterErrorTimeout = 5 * time.Second
	// killTimeout is how long to wait for the exit status of a killed worker. The sweep waits longer.
	killTimeout = 5 * time.Second
)

// A worker is one process of a group.
type worker struct {
	group     *workerGroup
	localRank int
	launch    framework.Launch
	// aheadOf is a server that was not listening when the worker started.
	aheadOf string

	process    *sandbox.Process
	relay      *output.Relay
	transcript cause.Transcript
	// overdue is true if it was still there at the end of its grace.
	overdue bool
	// handedOver is true once the agent has its training state, which leaves it nothing to save.
	handedOver bool

	// These are for finding hangs. progress is nil without hang_timeout.
	progress  *hang.Progress
	heartbeat time.Time
	fileIO    *proc.FileIO
}

func (w *worker) exited() bool {
	select {
	case <-w.process.Done():
		return true
	default:
		return false
	}
}

// await says whether the process ended before the context did.
func (w *worker) await(ctx context.Context) bool {
	select {
	case <-w.process.Done():
	case <-ctx.Done():
	}
	return w.exited()
}

func (w *worker) awaitFor(ctx context.Context, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return w.await(ctx)
}

// supervise returns when the worker has ended, and says whether it succeeded.
func (w *worker) supervise() bool {
	stop := w.group.stop
	if w.await(stop.given) {
		return w.endedByItself()
	}
	w.handedOver = w.group.kept.handOver()
	order, _ := stop.read()
	if order.Hung {
		w.blame(w.diagnoseHang())
		w.terminate()
		return false
	}
	var raised *cause.Evidence
	if order.Failed {
		raised = w.awaitExitAfterError()
		if w.exited() {
			return w.endedByItself()
		}
	}
	exit, killed := w.terminate()
	w.overdue = killed && !w.handedOver
	if raised != nil {
		raised.Detail = cause.Detail(raised.Detail + "\n[elastic] It did not exit after this error, and was stopped.")
		w.blame(newFailure(exit, *raised))
	} else {
		w.checkStoppedExit(exit, killed)
	}
	return false
}

func (w *worker) endedByItself() (succeeded bool) {
	now, exit := time.Now(), w.process.Exit()
	if exit.Code == 0 {
		return true
	}
	if why := w.reasonToStartOver(); why != "" {
		w.blame(&run.Failure{StartOver: true, ExitCode: exit.Code, Summary: cause.Summary(why), At: now})
		return false
	}
	w.relay.CatchUp()
	evidence := w.transcript.Explain(endingOf(exit), now)
	if recorded, ok := w.group.pool.readErrorFile(w.launch.ErrorFile); ok {
		recorded.At = evidence.At
		evidence = recorded
	}
	if damage := w.damagedScript(); damage != "" {
		evidence.Summary = cause.Summary(damage + ". It failed with: " + evidence.Summary)
	}
	evidence.At = cmp.Or(evidence.At, now)
	w.blame(newFailure(exit, evidence))
	return false
}

// reasonToStartOver is empty unless the way in which the worker was started has made it fail.
func (w *worker) reasonToStartOver() string {
	if w.startedTooEarly() {
		return "it failed before the server at " + w.aheadOf + " listened, and will now wait for that"
	}
	if warm := w.group.pool.warm; warm != nil {
		return warm.StartOver(w.localRank)
	}
	return ""
}

// awaitExitAfterError waits for a worker that has just raised. Python closes its sockets well before it exits,
// so the peers that it breaks often fail first. It returns the error of a worker that will not exit.
func (w *worker) awaitExitAfterError() *cause.Evidence {
	began, aborted := time.Now(), w.group.stop.aborted
	for {
		w.relay.CatchUp()
		evidence, raised := w.transcript.RecentError(began)
		if !raised || aborted.Err() != nil {
			return nil
		}
		if time.Since(began) > exitAfterErrorTimeout {
			return &evidence
		}
		// More output would show that the worker had only logged the error.
		if w.awaitFor(aborted, 100*time.Millisecond) {
			return nil
		}
	}
}

// terminate sends the stop signal, and SIGKILL when the grace is over.
func (w *worker) terminate() (exit sandbox.Exit, killed bool) {
	stop, sig := w.group.stop, w.group.pool.config.Task.Config.StopSignal
	// Without grace, a worker must not even begin a checkpoint.
	if !w.handedOver && stop.overdue.Err() == nil && !w.exited() {
		signalInsideOut(stop.overdue, w.process, sig)
	}
	if killed = !w.exited(); !w.handedOver {
		killed = !w.await(stop.overdue)
	}
	if killed {
		w.process.SignalGroup(syscall.SIGKILL)
	}
	exit = sandbox.Exit{Signal: syscall.SIGKILL}
	if w.awaitFor(context.Background(), killTimeout) {
		exit = w.process.Exit()
	}
	return exit, killed
}

// checkStoppedExit blames a worker that was told to stop only if something else ended it.
func (w *worker) checkStoppedExit(exit sandbox.Exit, killed bool) {
	if exit.Code == 0 {
		return
	}
	w.relay.CatchUp()
	now := time.Now()
	order, orderedAt := w.group.stop.read()
	evidence, raised := w.transcript.RecentError(now)
	stopSignal := w.group.pool.config.Task.Config.StopSignal
	killedByOthers := exit.Signal == syscall.SIGKILL && !killed && stopSignal != syscall.SIGKILL
	switch {
	case exit.OutOfMemory || killedByOthers && order.Failed:
		w.endedByItself()
	case !raised:
	case order.Failed && evidence.At.After(orderedAt), exit.Signal == 0 && evidence.At.Before(orderedAt):
		w.blame(newFailure(exit, evidence))
	}
}

func endingOf(exit sandbox.Exit) cause.Ending {
	switch {
	case exit.Signal == syscall.SIGABRT, exit.Code == 128+int(syscall.SIGABRT):
		return cause.Aborted
	case exit.Signal != 0, exit.OutOfMemory:
		return cause.Killed
	}
	return cause.Exited
}

func newFailure(exit sandbox.Exit, evidence cause.Evidence) *run.Failure {
	f := &run.Failure{
		ExitCode: exit.Code,
		OutOfMem: exit.OutOfMemory,
		Summary:  evidence.Summary,
		Detail:   evidence.Detail,
		// SIGPIPE is a broken pipe in a program that does not ask for the error instead.
		Symptom: evidence.Symptom && !exit.OutOfMemory || exit.Signal == syscall.SIGPIPE,
		At:      evidence.At,
	}
	// The kernel often picks a data loader, and the worker then only says that it is gone.
	if exit.AfterMemoryKill && !f.Symptom {
		f.Summary = cause.Summary("(after a process of the task was killed for exceeding its memory limit) " + f.Summary)
	}
	if exit.Signal != 0 {
		f.Signal = cmp.Or(unix.SignalName(exit.Signal), exit.Signal.String())
	}
	return f
}

func (w *worker) blame(f *run.Failure) {
	f.Rank, f.LocalRank, f.Log = w.launch.Rank, w.localRank, w.launch.LogName
	w.group.blame(f)
}
