package preload

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/agent/worker/output"
	"nomad-driver-elastic/internal/host/proc"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/python"
)

// maxReport bounds one line from the hook.
const maxReport = 1 << 20

// An interpreter is a Python that is held in the hook.
type interpreter struct {
	process *sandbox.Process
	pipes   *output.Pipes
	socket  *os.File
	reports *bufio.Scanner
	// sent is closed when the last message has gone out. Like taken, it is under the set's lock.
	sent  chan struct{}
	taken bool
}

func startInterpreter(c Config, env map[string]string, argv []string) (*interpreter, error) {
	// Checked each time: without the hook, the command would run the script at once.
	if err := c.Sandbox.AsUser(func() error { return python.InstallPreload(c.HookDir) }); err != nil {
		return nil, err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	_ = unix.SetNonblock(ends[0], true) // for deadlines
	in := &interpreter{socket: os.NewFile(uintptr(ends[0]), "interpreter")}
	in.reports = bufio.NewScanner(in.socket)
	in.reports.Buffer(nil, maxReport)
	theirs := os.NewFile(uintptr(ends[1]), "agent")
	defer func() { _ = theirs.Close() }()

	env = maps.Clone(env)
	env[proc.InterpreterSocketVariable], _ = os.Readlink(fmt.Sprintf("/proc/self/fd/%d", ends[1]))
	if rest, set := env["PYTHONPATH"]; set {
		env["PYTHONPATH"] = c.HookDir + ":" + rest
	} else {
		env["PYTHONPATH"] = c.HookDir
	}
	command := sandbox.Command{Argv: argv, Dir: c.Dir, ExtraFiles: []*os.File{theirs}, SkipSweep: true}
	if in.process, in.pipes, err = output.Start(c.Sandbox, command, env); err != nil {
		_ = in.socket.Close()
		return nil, err
	}
	return in, nil
}

// send queues a message, since an interpreter does not read while it imports. It needs no error:
// one that is gone shows that by its exit.
func (in *interpreter) send(message any) {
	line, _ := json.Marshal(message)
	earlier, sent := in.sent, make(chan struct{})
	in.sent = sent
	go func() {
		defer close(sent)
		if earlier != nil {
			<-earlier
		}
		_, _ = in.socket.Write(append(line, '\n'))
	}()
}

// expectReportBy bounds receive. The zero time lifts the bound.
func (in *interpreter) expectReportBy(deadline time.Time) { _ = in.socket.SetReadDeadline(deadline) }

func (in *interpreter) receive() (r report, err error) {
	if in.reports.Scan() {
		err = json.Unmarshal(in.reports.Bytes(), &r)
		return r, err
	}
	if errors.Is(in.reports.Err(), os.ErrDeadlineExceeded) {
		return r, errors.New("the imports did not finish within start_timeout")
	}
	return r, cmp.Or(in.reports.Err(), io.EOF)
}

// discard ends an interpreter that no generation took, and says how it ended.
func (in *interpreter) discard() string {
	in.process.SignalGroup(syscall.SIGKILL)
	in.process.IncludeInSweep()
	in.pipes.Close()
	select {
	case <-in.process.Done():
	case <-time.After(time.Second):
		return "hung"
	}
	exit := in.process.Exit()
	switch {
	case exit.OutOfMemory:
		return "was killed for exceeding the task's memory limit"
	case exit.Signal != 0:
		return "was killed by " + unix.SignalName(exit.Signal)
	}
	return fmt.Sprintf("exited %d", exit.Code)
}

// changes returns what turns one environment into another.
func changes(from, to map[string]string) map[string]*string {
	changed := map[string]*string{}
	for name, value := range to {
		if before, set := from[name]; !set || before != value {
			changed[name] = &value
		}
	}
	for name := range from {
		if _, set := to[name]; !set {
			changed[name] = nil
		}
	}
	return changed
}
