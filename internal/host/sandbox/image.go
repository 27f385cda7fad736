package sandbox

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// LoaderCache is a file of the task's user, to which /etc/ld.so.cache leads if Image.OwnLoaderCache is set.
	LoaderCache       = "/etc/ld.so.elastic/cache"
	systemLoaderCache = "/etc/ld.so.cache"
	// maxEtcFile bounds what is read of an image's files.
	maxEtcFile = 16 << 20
)

// Image takes the place of the host's files in a task's view.
type Image struct {
	// Layers are directories, lowest first.
	Layers []string
	// Mounts are beside the spec's. Links holds the targets of symbolic links to add, by their paths.
	Mounts         []Mount
	Links          map[string]string
	OwnLoaderCache bool
}

// CanUseImages reports whether this process may mount one.
func CanUseImages() bool { return canMount() }

// EnterImage gives the processes that start from now on an image as their root. No other process of
// the task may be running, and no other call may start one meanwhile.
func (s *Sandbox) EnterImage(image Image) error {
	var root *os.File
	parent, err := startThread(func() (err error) {
		root, err = s.confine(&image)
		return err
	})
	if err != nil {
		return err
	}
	s.reaper.mu.Lock()
	defer s.reaper.mu.Unlock()
	if s.closed {
		parent.stop()
		return errors.Join(ErrClosed, root.Close())
	}
	s.parent.stop()
	s.parent = parent
	s.useRoot(root)
	return nil
}

// enterImage makes the image the calling thread's root, with the host's /dev, /proc and /sys.
func (v *view) enterImage(image *Image) error {
	var system []binding
	for _, dir := range []string{"/proc", "/dev", "/sys"} {
		b, err := v.clone(Mount{HostPath: dir, TaskPath: dir, FollowHost: true})
		if err != nil {
			return err
		}
		system = append(system, b)
	}
	resolver := map[string][]byte{}
	for _, path := range []string{"/etc/resolv.conf", "/etc/hosts"} {
		resolver[path], _ = os.ReadFile(path) // a host may have none
	}
	root, err := v.mountOverlay(image.Layers)
	if err != nil {
		return fmt.Errorf("mount the image: %w", err)
	}
	if err := changeRoot(root); err != nil {
		return err
	}

	// Nothing of the host is in reach yet, so the image's links can lead nowhere but into the image.
	if err := v.furnish(image, resolver); err != nil {
		return fmt.Errorf("prepare the image: %w", err)
	}
	for _, b := range system {
		if err := errors.Join(os.RemoveAll(b.TaskPath), os.Mkdir(b.TaskPath, 0o755)); err != nil {
			return err
		}
	}
	for _, b := range system {
		if err := unix.MoveMount(int(b.tree), "", unix.AT_FDCWD, b.TaskPath, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return &os.PathError{Op: "mount", Path: b.TaskPath, Err: err}
		}
	}
	return nil
}

// mountOverlay keeps the task's changes in the allocation's directory, where only root can get at them
// and Nomad collects them. Each start begins with none.
func (v *view) mountOverlay(layers []string) (root int, err error) {
	dir := filepath.Join(v.spec.AllocDir, ".image-"+filepath.Base(v.spec.TaskDir))
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return 0, err
	}
	// Descriptors make the options short, and free of the commas that a path may have.
	byDescriptor := func(path string) string {
		fd, openErr := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err = errors.Join(err, os.NewSyscallError("open "+path, openErr)); openErr == nil {
			v.fds = append(v.fds, fd)
		}
		return tree(fd).path()
	}
	own := func(name string) string {
		err = errors.Join(err, os.Mkdir(filepath.Join(dir, name), 0o755))
		return byDescriptor(filepath.Join(dir, name))
	}
	var lower []string
	for i, layer := range slices.Backward(layers) {
		// overlayfs takes a directory once, and the highest place is the one that counts.
		if !slices.Contains(layers[i+1:], layer) {
			lower = append(lower, byDescriptor(layer))
		}
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", strings.Join(lower, ":"), own("changes"), own("work"))
	if target := own("root"); err != nil {
		return 0, err
	} else if err := unix.Mount("overlay", target, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return 0, fmt.Errorf("%w; overlayfs needs Nomad's data_dir on a local file system such as ext4 or XFS", err)
	}
	if byDescriptor(filepath.Join(dir, "root")); err != nil {
		return 0, err
	}
	root = v.fds[len(v.fds)-1]
	stat, err := statFd(root)
	v.ours[stat.Dev] = true
	return root, err
}

// furnish adds what programs expect of a machine, and an image leaves to its runtime.
func (v *view) furnish(image *Image, files map[string][]byte) error {
	user := v.spec.User
	// The first entry for a number is the one that counts.
	files["/etc/passwd"] = fmt.Appendf(nil, "%s:x:%d:%d::%s:/bin/sh\n%s", user.Name, user.UID, user.GID, v.spec.TaskDir, readEtc("/etc/passwd"))
	files["/etc/group"] = fmt.Appendf(nil, "%s:x:%d:\n%s", user.Name, user.GID, readEtc("/etc/group"))
	links := maps.Clone(image.Links)
	if image.OwnLoaderCache {
		files[LoaderCache] = readEtc(systemLoaderCache)
		links[systemLoaderCache] = LoaderCache
	}
	var errs []error
	makeRoom := func(path string) { errs = append(errs, os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(path)) }
	for path, content := range files {
		makeRoom(path)
		errs = append(errs, os.WriteFile(path, content, 0o644))
	}
	for path, target := range links {
		makeRoom(path)
		errs = append(errs, os.Symlink(target, path))
	}
	if image.OwnLoaderCache {
		errs = append(errs, os.Chown(filepath.Dir(LoaderCache), int(user.UID), int(user.GID)))
	}
	return errors.Join(append(errs, os.MkdirAll("/tmp", 0o777), os.Chmod("/tmp", 0o777|fs.ModeSticky))...)
}

// readEtc returns nothing for a file that the image lacks, or has as something else.
func readEtc(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer closeQuietly(file)
	content, _ := io.ReadAll(io.LimitReader(file, maxEtcFile))
	return content
}
