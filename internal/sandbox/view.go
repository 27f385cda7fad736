package sandbox

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func enterView(spec Spec) (*os.File, error) {
	if len(spec.Mounts) > 0 {
		return nil, errors.New("mounts are not supported")
	}
	return nil, nil
}

// changeRoot makes dir the root of the calling thread alone.
func changeRoot(dir int) error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	if err := unix.Fchdir(dir); err != nil {
		return os.NewSyscallError("fchdir", err)
	}
	return os.NewSyscallError("chroot", unix.Chroot("."))
}
