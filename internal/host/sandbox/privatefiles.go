package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// hiddenFile is the source of a binding that hides a file.
const hiddenFile = "an empty file"

// privateFiles makes the files that exist for this task alone: its network's
// files, blanks over hidden ones, and device nodes that its user may open.
func (v *view) privateFiles() (bindings []binding, err error) {
	// Only an attached file system can be cloned from, so it is mounted over the task's directory for a moment.
	mountDir := v.spec.TaskDir
	if err := unix.Mount("tmpfs", mountDir, "tmpfs", unix.MS_NOSUID, "mode=755"); err != nil {
		return nil, &os.PathError{Op: "mount", Path: mountDir, Err: err}
	}
	defer func() {
		if unmountErr := unix.Unmount(mountDir, unix.MNT_DETACH); err == nil {
			err = os.NewSyscallError("unmount", unmountErr)
		}
	}()
	add := func(m Mount, create func(path string) error) error {
		path := filepath.Join(mountDir, strconv.Itoa(len(bindings)))
		if err := create(path); err != nil {
			return fmt.Errorf("prepare %s: %w", m.TaskPath, err)
		}
		b, err := v.clone(Mount{HostPath: path, TaskPath: m.TaskPath})
		b.HostPath = m.HostPath
		bindings = append(bindings, b)
		return err
	}
	addText := func(source, path, text string) error {
		return add(Mount{HostPath: source, TaskPath: path}, func(path string) error { return os.WriteFile(path, []byte(text), 0o444) })
	}

	for path, text := range v.spec.Network.files() {
		if err := addText("the network's file", path, text); err != nil {
			return nil, err
		}
	}
	for _, path := range v.spec.Hidden {
		if info, err := os.Stat(path); err != nil || info.IsDir() || v.isHiddenAlready(path) {
			continue
		}
		if err := addText(hiddenFile, path, ""); err != nil {
			return nil, err
		}
	}
	for _, d := range v.spec.Devices {
		if m := d.mount(); m.TaskPath != m.HostPath || !v.mayOpen(d) || v.inImage && !isBelow("/dev", d.HostPath) {
			if err := add(m, func(path string) error { return v.copyDevice(d, path) }); err != nil {
				return nil, err
			}
		}
	}
	return bindings, nil
}

func (v *view) isHiddenAlready(path string) bool {
	for _, dir := range v.spec.Hidden {
		if isBelow(dir, path) {
			return true
		}
	}
	return false
}

func (d Device) access() uint32 {
	if d.ReadOnly {
		return unix.R_OK
	}
	return unix.R_OK | unix.W_OK
}

func (v *view) mayOpen(d Device) bool {
	return v.spec.User.try(func() error { return unix.Faccessat(unix.AT_FDCWD, d.HostPath, d.access(), unix.AT_EACCESS) }) == nil
}

// copyDevice makes a node for a granted device that the task's user may open,
// whichever group the host's node asks for.
func (v *view) copyDevice(d Device, path string) error {
	var stat unix.Stat_t
	if err := unix.Stat(d.HostPath, &stat); err != nil {
		return &os.PathError{Op: "device", Path: d.HostPath, Err: err}
	}
	kind := stat.Mode & unix.S_IFMT
	if kind != unix.S_IFCHR && kind != unix.S_IFBLK {
		return fmt.Errorf("%s is not a device node", d.HostPath)
	}
	const groupShift = 3
	if err := unix.Mknod(path, kind|d.access()<<groupShift, int(stat.Rdev)); err != nil {
		return os.NewSyscallError("mknod", err)
	}
	return os.Chown(path, 0, int(v.spec.User.GID))
}
