package sandbox

import (
	"fmt"
	"os"
	"strconv"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// ChargeCommand is the first argument with which the program must call ChargeMain.
const ChargeCommand = "charge-memory"

// chargeFD is the helper's descriptor of the file.
const chargeFD = 3

// Charge grows a file in memory. The kernel charges a page to whoever first asks for it, so a process of the task does.
func (s *Sandbox) Charge(file *os.File, size int64) error {
	if _, limited := s.cgroup.pinnedMemory(); !limited {
		return os.NewSyscallError("fallocate", unix.Fallocate(int(file.Fd()), 0, 0, size))
	}
	helper, err := s.start("/proc/self/exe", "/", Command{
		Argv: []string{"elastic-state", ChargeCommand, strconv.FormatInt(size, 10)}, ExtraFiles: []*os.File{file}, SkipSweep: true,
	})
	if err != nil {
		return err
	}
	if exit := helper.Exit(); exit.Code != 0 {
		return fmt.Errorf("the helper that takes the task's memory exited %d", exit.Code)
	}
	return nil
}

// ChargeMain is the helper of Charge, and returns its exit code.
func ChargeMain() int {
	size, err := strconv.ParseInt(os.Args[len(os.Args)-1], 10, 64)
	if err != nil || unix.Fallocate(chargeFD, 0, 0, size) != nil {
		return 1
	}
	return 0
}

// MemoryLeft returns how much more the task can take if each of its processes returns to its own peak.
func (s *Sandbox) MemoryLeft() (left, limit int64, err error) {
	procFS, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, 0, err
	}
	host, err := procFS.Meminfo()
	if err != nil {
		return 0, 0, err
	}
	left, limit = int64(*host.MemAvailableBytes), int64(*host.MemTotalBytes)
	pinned, limited := s.cgroup.pinnedMemory()
	if !limited {
		// A small task on a large machine need not leave a share of all its memory free.
		return left, min(limit, left), nil
	}
	for _, pid := range s.cgroup.pids() {
		if process, err := procFS.Proc(pid); err == nil && pid != os.Getpid() {
			if status, err := process.NewStatus(); err == nil && status.VmHWM > status.VmRSS {
				pinned += status.VmHWM - status.VmRSS
			}
		}
	}
	return min(left, s.spec.Limits.MemoryBytes-int64(pinned)), s.spec.Limits.MemoryBytes, nil
}
