package proc

import (
	"context"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Handle refers to a process that need not be a child, and never to a later one with the same pid.
type Handle struct{ file *os.File }

// Open returns a handle on a living process.
func Open(pid int) (*Handle, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	_ = unix.SetNonblock(fd, true) // so that Go's poller takes it
	return &Handle{os.NewFile(uintptr(fd), "pidfd")}, nil
}

// Signal does nothing to a process that has ended.
func (h *Handle) Signal(sig syscall.Signal) {
	if raw, err := h.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), sig, nil, 0) })
	}
}

// Wait returns when the process or the context has ended.
func (h *Handle) Wait(ctx context.Context) {
	_ = h.file.SetReadDeadline(time.Time{})
	defer context.AfterFunc(ctx, func() { _ = h.file.SetReadDeadline(time.Now()) })()
	if raw, err := h.file.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0
		})
	}
}

// Close may be called more than once.
func (h *Handle) Close() { _ = h.file.Close() }
