package worker

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/agent/worker/cause"
	"nomad-driver-elastic/internal/agent/worker/hang"
	"nomad-driver-elastic/internal/agent/worker/output"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/host/proc"
	"nomad-driver-elastic/internal/host/sandbox"
)

// stackTimeout bounds each way of getting a stack.
const stackTimeout = 3 * time.Second

func (p *Pool) hangLimits() hang.Limits {
	return hang.Limits{Hang: p.config.Task.Config.HangTimeout, Start: p.config.Task.Config.StartTimeout}
}

// watchForHangs samples the workers' progress until they are told to stop, and reports each change.
func (g *workerGroup) watchForHangs() {
	ticker := time.NewTicker(g.pool.hangLimits().Interval())
	defer ticker.Stop()
	var reported hang.Verdict
	for {
		select {
		case <-g.stop.given.Done():
			return
		case <-ticker.C:
		}
		var progress []*hang.Progress
		for _, w := range g.living() {
			w.sample()
			progress = append(progress, w.progress)
		}
		if verdict := hang.Judge(progress, time.Now()); verdict != reported {
			reported = verdict
			g.pool.update(g, func(state *run.Workers) {
				state.Quiet, state.Starting = verdict.Quiet, verdict.Starting
				state.Stalled, state.Saving = verdict.Stalled, verdict.Saving
			})
		}
	}
}

// sample checks the heartbeat file and file I/O. Output is recorded as it arrives.
func (w *worker) sample() {
	modified, now := w.group.pool.heartbeat(w.localRank), time.Now()
	if !modified.IsZero() && !modified.Equal(w.heartbeat) {
		w.heartbeat = modified
		// The file's time orders the workers within an interval, but its clock may be a file server's.
		age := min(max(now.Sub(modified), 0), w.group.pool.hangLimits().Interval())
		w.progress.Touched(now.Add(-age))
	}
	if !w.progress.Silent(now) {
		w.fileIO = nil
		return
	}
	reading := proc.ReadFileIO(proc.Tree(w.process.Pid))
	if w.fileIO != nil {
		w.progress.Moved(reading.BytesSince(*w.fileIO), now)
	}
	w.fileIO = &reading
}

// diagnoseHang says where the worker is stuck. Getting its stack may end it.
func (w *worker) diagnoseHang() *run.Failure {
	f := &run.Failure{Hung: true, At: w.group.started}
	if w.progress != nil {
		f.At = w.progress.Last()
	}
	idle := fmt.Sprintf("no progress for %s", time.Since(f.At).Round(time.Second))
	w.relay.CatchUp()
	lastLines := w.transcript.Explain(cause.Killed, time.Now())
	raised, hasRaised := w.transcript.FinalError()

	pid := w.process.Pid
	pythons := proc.Pythons(pid)
	if len(pythons) > 0 {
		pid = pythons[0]
	}
	suspended := proc.Suspended(pid)
	var stack hang.Stack
	if len(pythons) > 0 {
		stack = w.stackFromPySpy(pid)
		if stack == nil && !suspended {
			stack = w.stackFromFaulthandler(pid)
		}
	}

	f.Summary, f.Detail = idle, lastLines.Detail
	if stack != nil {
		f.Detail = stack.String()
	}
	switch {
	case suspended:
		f.Summary += ": the process was suspended by a signal or a debugger"
	case hasRaised && !stack.Waiting():
		f.Summary, f.Detail = idle+" after "+raised.Summary, raised.Detail
	case stack != nil:
		f.Summary, f.Symptom = idle+" "+stack.Where(), stack.Waiting()
	default:
		// A peer that was asked for its stack first may have taken this worker down with it.
		w.relay.CatchUp()
		f.Symptom = w.transcript.Explain(cause.Exited, time.Now()).Symptom
		if lastLines.Summary != "" {
			f.Summary += "; its last line was: " + lastLines.Summary
		}
	}
	f.Summary, f.Detail = cause.Summary(f.Summary), cause.Detail(f.Detail)
	return f
}

// stackFromPySpy leaves the worker alive. It needs py-spy on the task's PATH, and the right to trace.
func (w *worker) stackFromPySpy(pid int) hang.Stack {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil
	}
	defer func() { _ = reader.Close() }()
	config := w.group.pool.config
	spy, err := config.Sandbox.Start(sandbox.Command{
		Argv:   []string{"py-spy", "dump", "--nonblocking", "--full-filenames", "--pid", strconv.Itoa(pid)},
		Env:    output.Environ(w.launch.Env),
		Dir:    config.WorkDir,
		Stdout: writer,
	})
	_ = writer.Close()
	if err != nil {
		return nil
	}
	defer spy.SignalGroup(syscall.SIGKILL)
	_ = reader.SetReadDeadline(time.Now().Add(stackTimeout))
	dump, _ := io.ReadAll(io.LimitReader(reader, 1<<20))
	return hang.ParsePySpy(string(dump))
}

// stackFromFaulthandler aborts the worker, which makes Python print every thread's stack to its log.
func (w *worker) stackFromFaulthandler(pid int) hang.Stack {
	python, err := proc.Open(pid)
	if err != nil {
		return nil
	}
	defer python.Close()
	if !proc.Catches(pid, syscall.SIGABRT) {
		return nil
	}
	// Nobody asked for a core dump, and one of a trainer takes minutes.
	_ = unix.Prlimit(pid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil)
	python.Signal(syscall.SIGABRT)
	ctx, cancel := context.WithTimeout(w.group.stop.aborted, stackTimeout)
	defer cancel()
	python.Wait(ctx)
	w.relay.CatchUp()
	return hang.ParseFaulthandler(w.transcript.Tail())
}
