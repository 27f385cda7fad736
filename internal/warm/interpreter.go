package warm

import (
	"bytes"
	"crypto/rand"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/sandbox"
	"nomad-driver-elastic/internal/worker/output"
)

//go:embed *.py
var hook embed.FS

// These messages go between an agent and the hook that it wrote itself, so they need no version.

// plan is what an interpreter is to import.
type plan struct {
	Argv    []string `json:"argv"`
	Modules []string `json:"modules"`
	// Optional modules may fail to import. Excluded ones are not to be tried.
	Optional []string `json:"optional"`
	Excluded []string `json:"excluded"`
	// Variables are set by a generation, so a module that reads one cannot be preloaded.
	Variables []string `json:"variables"`
	// Devices matches the paths that a waiting interpreter must not have open.
	Devices string `json:"devices"`
}

// report is the outcome of a plan. After a problem the interpreter starts anew if it is launched.
type report struct {
	Ready   bool   `json:"ready"`
	Module  string `json:"module"`
	Problem string `json:"problem"`
	// Kept are the packages that Module had imported before its problem.
	Kept []string `json:"kept"`
}

// launch turns an interpreter into a worker. Env holds changes, and nil unsets a variable.
type launch struct {
	Argv []string           `json:"argv"`
	Env  map[string]*string `json:"env"`
}

// An interpreter is a Python that is held in the hook.
type interpreter struct {
	process *sandbox.Process
	pipes   *output.Pipes
	socket  *os.File
	reports *json.Decoder
}

// socketVariable names the socket on which an interpreter waits. The hook hides it from the script.
const socketVariable = "ELASTIC_PRELOAD_SOCKET"

// Waiting says whether a process is an interpreter that no generation has taken yet.
func Waiting(pid int) bool {
	socket, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/3", pid))
	env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return err == nil && bytes.Contains(env, []byte(socketVariable+"="+socket+"\x00"))
}

func installHook(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return errors.Join(installFile(dir, "elastic_paddle_hook.py"), installFile(dir, "sitecustomize.py"))
}

func installFile(dir, name string) error {
	source, err := hook.ReadFile(name)
	if err != nil {
		return err
	}
	path := filepath.Join(dir, name)
	temporary := path + "." + rand.Text()
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	_, err = file.Write(source)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(temporary))
	}
	return os.Rename(temporary, path)
}

func startInterpreter(c Config, env map[string]string, p plan) (*interpreter, error) {
	// Written afresh each time: without the hook, the command would run the script at once.
	if err := c.Sandbox.AsUser(func() error { return installHook(c.HookDir) }); err != nil {
		return nil, err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	_ = unix.SetNonblock(ends[0], true) // for deadlines
	in := &interpreter{socket: os.NewFile(uintptr(ends[0]), "interpreter")}
	in.reports = json.NewDecoder(io.LimitReader(in.socket, 1<<20))
	theirs := os.NewFile(uintptr(ends[1]), "agent")
	defer func() { _ = theirs.Close() }()

	env = maps.Clone(env)
	env[socketVariable], _ = os.Readlink(fmt.Sprintf("/proc/self/fd/%d", ends[1]))
	if rest, set := env["PYTHONPATH"]; set {
		env["PYTHONPATH"] = c.HookDir + ":" + rest
	} else {
		env["PYTHONPATH"] = c.HookDir
	}
	command := sandbox.Command{Argv: p.Argv, Dir: c.Dir, ExtraFiles: []*os.File{theirs}, Spared: true}
	if in.process, in.pipes, err = output.Start(c.Sandbox, command, env); err != nil {
		_ = in.socket.Close()
		return nil, err
	}
	return in, nil
}

// send needs no error: an interpreter that is gone shows that by its exit.
func (in *interpreter) send(message any) { _ = json.NewEncoder(in.socket).Encode(message) }

// receive waits for a report, without end if the deadline is zero.
func (in *interpreter) receive(deadline time.Time) (report, error) {
	_ = in.socket.SetReadDeadline(deadline)
	var r report
	err := in.reports.Decode(&r)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return r, errors.New("the imports did not finish within start_timeout")
	}
	return r, err
}

// discard ends an interpreter that no generation took, and says how it ended.
func (in *interpreter) discard() string {
	in.process.SignalGroup(syscall.SIGKILL)
	in.process.Enlist()
	in.pipes.Close()
	select {
	case <-in.process.Done():
	case <-time.After(time.Second):
		return "hung"
	}
	if exit := in.process.Exit(); exit.OutOfMemory {
		return "was killed for exceeding the task's memory limit"
	} else if exit.Signal != 0 {
		return "was killed by " + unix.SignalName(exit.Signal)
	}
	return fmt.Sprintf("exited %d", in.process.Exit().Code)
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
