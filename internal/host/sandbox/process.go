package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Command describes a process of the task.
type Command struct {
	Argv, Env []string
	// Dir is the task directory if empty, and starts there if relative.
	Dir string
	// A nil file is /dev/null.
	Stdin, Stdout, Stderr *os.File
	// ExtraFiles become descriptors 3 and up.
	ExtraFiles []*os.File
	// TTY makes Stdin, which must be a terminal, the controlling one.
	TTY bool
	// SkipSweep keeps the process and its descendants from Sweep while it lives.
	SkipSweep bool
}

// signalBase plus a signal's number is how shells report a death by that signal.
const signalBase = 128

// Exit is how a process ended.
type Exit struct {
	// Code is 128 plus the signal's number if a signal ended the process.
	Code   int
	Signal syscall.Signal
	// OutOfMemory says that the kernel killed it for want of memory.
	OutOfMemory bool
	// AfterMemoryKill says that it failed after the kernel had killed some other
	// process of the task, such as a data loader, for want of memory.
	AfterMemoryKill bool
}

// Process is a started Command. It leads a session and a process group.
type Process struct {
	Pid int

	sandbox *Sandbox
	done    chan struct{}
	exit    Exit

	// Guarded by the reaper's lock.
	skipSweep      bool
	killedByUs     bool
	oomKillsBefore uint64
}

// Start starts a process that dies with this one. The command is looked up in
// the PATH of c.Env.
func (s *Sandbox) Start(c Command) (*Process, error) {
	path, dir, err := s.resolve(c)
	if err != nil {
		return nil, err
	}
	return s.start(path, dir, c)
}

func (s *Sandbox) start(path, dir string, c Command) (*Process, error) {
	files := append([]*os.File{c.Stdin, c.Stdout, c.Stderr}, c.ExtraFiles...)
	attr := &syscall.ProcAttr{
		Dir: dir,
		Env: append(slices.Clip(c.Env), s.marker.variable()),
		Sys: &syscall.SysProcAttr{
			Setsid:     true,
			Setctty:    c.TTY,
			Pdeathsig:  syscall.SIGKILL,
			Credential: s.spec.User.credential(),
		},
	}
	for _, f := range files {
		if f == nil {
			f = s.devNull
		}
		attr.Files = append(attr.Files, f.Fd())
	}
	s.shareStreams(attr.Files[:3], c.TTY)
	s.cgroup.place(attr.Sys)

	p := &Process{sandbox: s, done: make(chan struct{}), skipSweep: c.SkipSweep, oomKillsBefore: s.cgroup.oomKills()}
	s.reaper.mu.Lock()
	defer s.reaper.mu.Unlock()
	if s.closed {
		return nil, ErrClosed
	}
	err := s.parent.run(func() (err error) {
		p.Pid, err = syscall.ForkExec(path, c.Argv, attr)
		return err
	})
	runtime.KeepAlive(files)
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil, fmt.Errorf("command %q: the interpreter that %s asks for does not exist", c.Argv[0], path)
	case err != nil:
		return nil, fmt.Errorf("command %q: %w", c.Argv[0], err)
	}
	s.reaper.running[p.Pid] = p
	return p, nil
}

// shareStreams gives the task's user the pipes and the terminal among its
// standard streams. Opening /dev/stderr or /dev/tty needs that.
func (s *Sandbox) shareStreams(streams []uintptr, hasTerminal bool) {
	if !s.spec.User.differs() {
		return
	}
	for i, fd := range streams {
		var fs unix.Statfs_t
		if unix.Fstatfs(int(fd), &fs) == nil && (fs.Type == unix.PIPEFS_MAGIC || fs.Type == unix.DEVPTS_SUPER_MAGIC && hasTerminal && i == 0) {
			_ = unix.Fchown(int(fd), int(s.spec.User.UID), -1) // the stream itself works either way
		}
	}
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit waits for the process to end.
func (p *Process) Exit() Exit {
	<-p.done
	return p.exit
}

// Signal signals the process alone. It does nothing once the process has ended.
func (p *Process) Signal(sig syscall.Signal) { p.signal(p.Pid, sig) }

// SignalGroup signals the process's group. It does nothing once the process has
// ended; what is left then is for Sweep.
func (p *Process) SignalGroup(sig syscall.Signal) { p.signal(-p.Pid, sig) }

func (p *Process) signal(target int, sig syscall.Signal) {
	r := p.sandbox.reaper
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running[p.Pid] != p {
		return
	}
	if sig == unix.SIGKILL {
		p.noteKill()
	}
	_ = unix.Kill(target, sig) // an uncollected child of ours can always be signalled
}

// IncludeInSweep ends the process's exemption from Sweep.
func (p *Process) IncludeInSweep() {
	p.sandbox.reaper.mu.Lock()
	defer p.sandbox.reaper.mu.Unlock()
	p.skipSweep = false
	p.oomKillsBefore = p.sandbox.cgroup.oomKills()
}

// finish runs with the reaper's lock held.
func (p *Process) finish(status unix.WaitStatus) {
	p.exit.Code = status.ExitStatus()
	if status.Signaled() {
		p.exit.Signal = status.Signal()
		p.exit.Code = signalBase + int(status.Signal())
	}
	p.attributeOOMKill()
	close(p.done)
}
