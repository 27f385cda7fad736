package sandbox

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
)

// StartHelper runs this process's own binary, with the agent's rights and outside the task's limits.
// files become its descriptors from 0 up. It dies with this process, and with the sandbox.
func (s *Sandbox) StartHelper(argv, env []string, files ...*os.File) (*Process, error) {
	parent, err := startThread(func() error { return nil })
	if err != nil {
		return nil, err
	}
	attr := &syscall.ProcAttr{Dir: "/", Env: env, Sys: &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}}
	for _, file := range files {
		attr.Files = append(attr.Files, file.Fd())
	}
	p := &Process{sandbox: s, done: make(chan struct{}), oomKillsBefore: s.cgroup.oomKills()}
	s.reaper.mu.Lock()
	defer s.reaper.mu.Unlock()
	if err = ErrClosed; !s.closed {
		err = parent.run(func() (err error) {
			p.Pid, err = syscall.ForkExec("/proc/self/exe", argv, attr)
			return err
		})
	}
	runtime.KeepAlive(files)
	if err != nil {
		parent.stop()
		return nil, fmt.Errorf("start a helper: %w", err)
	}
	s.reaper.running[p.Pid] = p
	go func() {
		<-p.done
		parent.stop()
	}()
	return p, nil
}
