package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// A view is the host's files as one task sees them: with its volumes added, and
// with what is not its own hidden. It is built on the thread that will use it.
type view struct {
	spec    Spec
	inImage bool
	// ours holds the device numbers of the file systems that only this view has.
	ours map[uint64]bool
	// toSeal become read-only at the end.
	toSeal []tree
	// taskOwned are the directories in which the task's user makes mount points.
	taskOwned []string
	fds       []int
}

// A binding is a tree and its place in the view.
type binding struct {
	tree tree
	Mount
}

// enterView moves the calling thread into the task's view and returns its root.
// The root is nil if the task sees the host as it is.
func enterView(spec Spec, image *Image) (*os.File, error) {
	if image != nil {
		// Nothing of the host shows unless it is mounted.
		spec.Hidden, spec.Mounts = nil, slices.Concat(image.Mounts, spec.Mounts)
	} else if spec.AllocDir == "" && len(spec.Hidden)+len(spec.Mounts)+len(spec.Devices) == 0 && len(spec.Network.files()) == 0 {
		return nil, nil
	}
	if !canMount() {
		return nil, checkWithoutView(spec)
	}
	if err := unshareMounts(); err != nil {
		return nil, err
	}
	defer unix.Umask(unix.Umask(0))
	v := &view{spec: spec, inImage: image != nil, ours: map[uint64]bool{}, taskOwned: []string{spec.AllocDir, spec.TaskDir}}
	defer v.close()
	if err := v.build(image); err != nil {
		return nil, err
	}
	return os.Open("/")
}

// checkWithoutView refuses a task that would miss something that it asked for.
func checkWithoutView(spec Spec) error {
	const needs = "needs Nomad to run as root, with mount namespaces, on Linux 5.2 or later"
	mounts := slices.Clone(spec.Mounts)
	for _, d := range spec.Devices {
		mounts = append(mounts, d.mount())
	}
	for _, m := range mounts {
		if filepath.Clean(m.TaskPath) != filepath.Clean(m.HostPath) {
			return fmt.Errorf("mounting %q at %q %s", m.HostPath, m.TaskPath, needs)
		}
	}
	if len(spec.Network.files()) > 0 {
		return errors.New("the network's dns block " + needs)
	}
	return nil
}

func (d Device) mount() Mount {
	return Mount{HostPath: d.HostPath, TaskPath: cmp.Or(d.TaskPath, d.HostPath)}
}

func (n Network) files() map[string]string {
	files := map[string]string{}
	if n.ResolvConf != "" {
		files["/etc/resolv.conf"] = n.ResolvConf
	}
	if n.Hosts != "" {
		files["/etc/hosts"] = n.Hosts
	}
	return files
}

func (v *view) build(image *Image) error {
	// Take hold of all that will be shown before any of it is hidden.
	allocDirs, err := v.cloneAllocDir()
	if err != nil {
		return err
	}
	bindings, err := v.privateFiles()
	if err != nil {
		return err
	}
	for _, m := range v.spec.Mounts {
		b, err := v.clone(m)
		if err != nil {
			return err
		}
		bindings = append(bindings, b)
	}

	if image != nil {
		if err := v.enterImage(image); err != nil {
			return err
		}
		allocDirs, bindings = nil, append(bindings, allocDirs...)
	}
	for _, path := range v.spec.Hidden {
		if err := v.hideDir(path); err != nil {
			return fmt.Errorf("hide %s from the task: %w", path, err)
		}
	}
	for _, allocDir := range allocDirs {
		if err := v.reveal(allocDir); err != nil {
			return fmt.Errorf("show the task its directory %s: %w", allocDir.TaskPath, err)
		}
	}
	// Outer mounts first, or they would cover the inner ones.
	slices.SortStableFunc(bindings, func(a, b binding) int { return cmp.Compare(len(a.TaskPath), len(b.TaskPath)) })
	for _, b := range bindings {
		err := v.bind(b)
		if err != nil && (b.HostPath != hiddenFile || !errors.Is(err, unix.EACCES)) {
			return fmt.Errorf("mount %s at %q for user %q: %w", b.HostPath, b.TaskPath, v.spec.User.Name, err)
		}
	}
	for _, t := range v.toSeal {
		if err := t.seal(); err != nil {
			return err
		}
	}
	return nil
}

func (v *view) clone(m Mount) (binding, error) {
	m.TaskPath = filepath.Clean(within(v.spec.TaskDir, m.TaskPath))
	t, err := cloneTree(unix.AT_FDCWD, m.HostPath, 0)
	if err != nil {
		return binding{}, err
	}
	v.fds = append(v.fds, int(t))
	return binding{t, m}, nil
}

// cloneAllocDir prepares the allocation's directory under its real name, and
// under the one that Nomad uses if that goes through a symlink.
func (v *view) cloneAllocDir() (allocDirs []binding, err error) {
	if v.spec.AllocDir == "" {
		return nil, nil
	}
	realDir, err := filepath.EvalSymlinks(v.spec.AllocDir)
	if err != nil {
		return nil, err
	}
	for _, path := range slices.Compact([]string{realDir, filepath.Clean(v.spec.AllocDir)}) {
		allocDir, err := v.clone(Mount{HostPath: realDir, TaskPath: path, FollowHost: true})
		if err != nil {
			return nil, err
		}
		allocDirs = append(allocDirs, allocDir)
	}
	return allocDirs, nil
}

// hideDir covers a directory with an empty one. privateFiles hides files.
func (v *view) hideDir(path string) error {
	dir, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	if err != nil {
		return err
	}
	defer closeFd(dir)
	_, err = v.cover(dir, unix.Stat_t{Mode: 0o755})
	return err
}

// reveal makes a directory reachable that lies below a hidden one, or below one
// that is closed to the task's user, as Nomad's data_dir should be.
func (v *view) reveal(allocDir binding) error {
	_, err := v.open(allocDir.TaskPath)
	if err == nil {
		return nil
	}
	for path := allocDir.TaskPath; errors.Is(err, unix.EACCES) && path != "/"; {
		path = filepath.Dir(path)
		if _, err = v.open(path); err == nil {
			if err := v.hideDir(path); err != nil {
				return err
			}
		}
	}
	return v.bind(allocDir)
}

func (v *view) bind(b binding) error {
	if b.TaskPath == "/" {
		return errors.New("nothing can replace the root directory")
	}
	source, err := statFd(int(b.tree))
	if err != nil {
		return err
	}
	target, err := v.mountPoint(b.TaskPath, isDirMode(source.Mode))
	if err != nil {
		return err
	}
	if existing, err := statFd(target); err == nil && isDirMode(existing.Mode) != isDirMode(source.Mode) {
		return errors.New("one is a directory and the other is not")
	}
	if err := b.tree.attach(target); err != nil {
		return err
	}
	v.taskOwned = append(v.taskOwned, b.TaskPath)
	if !b.FollowHost {
		if err := b.tree.setPrivate(); err != nil {
			return err
		}
	}
	if b.ReadOnly {
		return b.tree.setReadOnly()
	}
	return nil
}

func (v *view) close() {
	for _, fd := range v.fds {
		closeFd(fd)
	}
}
