package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/agent/worker/output"
)

// floor is no launcher at all. The benchmark knows of each event as it causes it, and has
// processes at hand that have imported the framework.
type floor struct {
	*trial
	running, waiting []*standby
	// released is when the last world's processes were told to run.
	released time.Time
}

type standby struct {
	*exec.Cmd
	stdin    io.Writer
	imported atomic.Bool
}

func openFloor(t *trial) (launcher, error) { return &floor{trial: t}, nil }

func (f *floor) refill() error {
	for len(f.waiting) < fullSize {
		s := &standby{Cmd: exec.Command(f.python(f.framework), f.script("standby"), f.framework, f.args[0])}
		s.Env = append(output.Environ(f.env()), "PATH="+os.Getenv("PATH"), "HOME="+f.dir)
		stdout, err := s.StdoutPipe()
		if err != nil {
			return err
		}
		if s.stdin, err = s.StdinPipe(); err != nil {
			return err
		}
		if err := s.Start(); err != nil {
			return err
		}
		f.waiting = append(f.waiting, s)
		go func() {
			for lines := bufio.NewScanner(stdout); lines.Scan(); {
				s.imported.Store(s.imported.Load() || lines.Text() == "ready")
			}
		}()
	}
	return nil
}

func (f *floor) ready() bool {
	if f.refill() != nil {
		return false
	}
	for _, s := range f.waiting {
		if !s.imported.Load() {
			return false
		}
	}
	return true
}

// replace ends the running processes and has some of the waiting ones form a world.
func (f *floor) replace(size int) error {
	port, err := freePort()
	if err != nil {
		return err
	}
	end(f.running)
	f.running, f.waiting, f.released = f.waiting[:size], f.waiting[size:], time.Now()
	for rank, s := range f.running {
		if err := json.NewEncoder(s.stdin).Encode(rankEnv(f.framework, rank, size, port)); err != nil {
			return err
		}
		// A rank that finds no store sleeps before it tries again.
		for rank == 0 && !listening(port) && time.Since(f.released) < 10*time.Second {
			time.Sleep(500 * time.Microsecond)
		}
	}
	return nil
}

func rankEnv(framework string, rank, size, port int) map[string]string {
	if framework == "torch" {
		return map[string]string{
			"RANK": strconv.Itoa(rank), "WORLD_SIZE": strconv.Itoa(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": strconv.Itoa(port),
		}
	}
	endpoints := make([]string, size) // nothing binds them
	for i := range endpoints {
		endpoints[i] = fmt.Sprint("127.0.0.1:", port+1+i)
	}
	return map[string]string{
		"PADDLE_TRAINER_ID": strconv.Itoa(rank), "PADDLE_TRAINERS_NUM": strconv.Itoa(size), "PADDLE_DISTRI_BACKEND": "gloo",
		"PADDLE_MASTER": fmt.Sprint("127.0.0.1:", port), "PADDLE_CURRENT_ENDPOINT": endpoints[rank],
		"PADDLE_TRAINER_ENDPOINTS": strings.Join(endpoints, ","),
	}
}

func end(processes []*standby) {
	for _, s := range processes {
		_ = s.Process.Signal(syscall.SIGKILL)
	}
	for _, s := range processes {
		_ = s.Wait() // it says that it was killed
	}
}

func (f *floor) start(members int) error {
	if err := f.refill(); err != nil {
		return err
	}
	if err := until(f.ctx, f.timeout, "imports", f.ready); err != nil {
		return err
	}
	return f.replace(members)
}

func (f *floor) began() (time.Time, error) { return f.released, nil }
func (f *floor) tend()                     {}
func (f *floor) victim(w *world) int       { return w.pids[w.size-1] }
func (f *floor) killWorker(pid int) error  { return errors.Join(f.kill(pid), f.replace(fullSize)) }
func (f *floor) killMember(pid int) error  { return errors.Join(f.kill(pid), f.replace(fullSize-1)) }
func (f *floor) addMember() error          { return f.replace(fullSize) }

func (f *floor) close() error {
	end(f.running)
	end(f.waiting)
	return nil
}
