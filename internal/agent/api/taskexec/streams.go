package taskexec

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// streams is one side of a command's standard streams. With a terminal the
// agent's side has no stderr.
type streams struct{ stdin, stdout, stderr *os.File }

func (s streams) close() {
	for _, f := range []*os.File{s.stdin, s.stdout, s.stderr} {
		_ = f.Close() // nil, or closed before, is fine
	}
}

func openPipes() (ours, theirs streams, err error) {
	var errs [3]error
	theirs.stdin, ours.stdin, errs[0] = os.Pipe()
	ours.stdout, theirs.stdout, errs[1] = os.Pipe()
	ours.stderr, theirs.stderr, errs[2] = os.Pipe()
	return ours, theirs, errors.Join(errs[:]...)
}

func openTerminal() (ours, theirs streams, err error) {
	control, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return ours, theirs, err
	}
	ours = streams{stdin: control, stdout: control}
	err = withDescriptor(control, func(fd int) error {
		if err := unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0); err != nil {
			return err
		}
		peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
		if errno != 0 {
			return errno
		}
		terminal := os.NewFile(peer, "terminal")
		theirs = streams{terminal, terminal, terminal}
		return nil
	})
	return ours, theirs, os.NewSyscallError("open a terminal", err)
}

func resize(terminal *os.File, rows, columns uint16) error {
	return withDescriptor(terminal, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
	})
}

// withDescriptor avoids File.Fd, after which deadlines no longer work.
func withDescriptor(f *os.File, use func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}
