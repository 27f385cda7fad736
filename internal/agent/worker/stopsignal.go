package worker

import (
	"context"
	"slices"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/host/proc"
	"nomad-driver-elastic/internal/host/sandbox"
)

// wrapperExitWait is how long a wrapper such as `conda run` gets to print what it has captured.
const wrapperExitWait = time.Second

// A recipient is a process that is to get the stop signal.
type recipient struct {
	*proc.Handle
	pid   int
	shell bool
}

func openAll(pids []int) (recipients []recipient) {
	for _, pid := range pids {
		if handle, err := proc.Open(pid); err == nil {
			recipients = append(recipients, recipient{handle, pid, proc.IsShell(pid)})
		}
	}
	return recipients
}

// signalInsideOut gives the stop signal to a worker's script, and to each wrapper when what it wraps
// has ended. So the script gets it once, whether a wrapper would pass it on, hold it back or die
// of it. It returns when all of them have ended, or with the context.
func signalInsideOut(ctx context.Context, root *sandbox.Process, sig syscall.Signal) {
	targetPids, wrapperPids := proc.SignalTargets(root.Pid, sig)
	targets, wrappers := openAll(targetPids), openAll(wrapperPids)
	// Linux before 5.3 gives no handles.
	if len(targets)+len(wrappers) == 0 {
		root.Signal(sig)
	}
	signalled := slices.Concat(targetPids, wrapperPids)
	send := func(r recipient) {
		var foreground []recipient
		if r.shell {
			// A shell runs its trap only when the command in the foreground has ended.
			pids := slices.DeleteFunc(proc.Pythons(r.pid), func(pid int) bool {
				return slices.Contains(signalled, pid) || proc.InBackground(pid)
			})
			foreground, signalled = openAll(pids), append(signalled, pids...)
		}
		r.Signal(sig)
		for _, python := range foreground {
			python.Signal(sig)
			python.Close()
		}
	}
	for _, wrapper := range wrappers {
		// It would take the script's exit for success, and go on to its next command.
		if wrapper.shell {
			wrapper.Signal(syscall.SIGSTOP)
		}
	}
	for _, target := range targets {
		send(target)
	}
	for _, target := range targets {
		target.Wait(ctx)
		target.Close()
	}
	for _, wrapper := range wrappers {
		if !wrapper.shell && !proc.HasFramework(wrapper.pid) {
			briefly, cancel := context.WithTimeout(ctx, wrapperExitWait)
			wrapper.Wait(briefly)
			cancel()
		}
		if ctx.Err() == nil {
			send(wrapper)
			wrapper.Signal(syscall.SIGCONT)
			wrapper.Wait(ctx)
		}
		wrapper.Close()
	}
}
