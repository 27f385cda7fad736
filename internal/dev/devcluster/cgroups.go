package devcluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// cgroup is a machine's own part of one hierarchy. The machine sees it as the whole hierarchy,
// so that a Nomad that is root shares no cgroup with another, or with the host.
type cgroup struct {
	Mount, Dir string
	V2         bool
}

// makeCgroups makes a cgroup in every hierarchy. After an error too, the caller removes those returned.
func makeCgroups(name string) ([]cgroup, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	mounts, err := self.MountInfo()
	if err != nil {
		return nil, err
	}
	current, err := self.Cgroups()
	if err != nil {
		return nil, err
	}
	var made []cgroup
	for _, mount := range mounts {
		if mount.FSType != "cgroup" && mount.FSType != "cgroup2" {
			continue
		}
		parent := parentCgroup(mount, current)
		group := cgroup{Mount: mount.MountPoint, Dir: filepath.Join(parent, name), V2: mount.FSType == "cgroup2"}
		if err := os.Mkdir(group.Dir, 0o755); err != nil {
			return made, err
		}
		made = append(made, group)
		if _, cpuset := mount.SuperOptions["cpuset"]; !cpuset {
			continue
		}
		// A v1 cpuset admits no process until it has CPUs and memory nodes.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if err := copyFile(filepath.Join(parent, file), filepath.Join(group.Dir, file), 0); err != nil {
				return made, err
			}
		}
	}
	return made, nil
}

// parentCgroup is the caller's own cgroup, so that its limits still hold. On a pure v2 host it is the root,
// since a cgroup with processes in it cannot hand controllers down.
func parentCgroup(mount *procfs.MountInfo, current []procfs.Cgroup) string {
	for _, group := range current {
		matches := mount.FSType == "cgroup2" && len(current) > 1
		if len(group.Controllers) > 0 {
			_, matches = mount.SuperOptions[group.Controllers[0]]
		}
		if below, err := filepath.Rel(mount.Root, group.Path); matches && err == nil && filepath.IsLocal(below) {
			return filepath.Join(mount.MountPoint, below)
		}
	}
	return mount.MountPoint
}

func enterCgroups(groups []cgroup) error {
	for _, group := range groups {
		if err := joinCgroup(group.Dir); err != nil {
			return err
		}
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("making a cgroup namespace: %w", err)
	}
	for _, group := range groups {
		if err := unix.Mount(group.Dir, group.Mount, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mounting %s: %w", group.Dir, err)
		}
		if !group.V2 {
			continue
		}
		leaf := filepath.Join(group.Mount, "init.scope")
		if err := errors.Join(os.Mkdir(leaf, 0o755), joinCgroup(leaf)); err != nil {
			return err
		}
	}
	return nil
}

func joinCgroup(dir string) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0)
}

func removeCgroups(groups []cgroup) error {
	var dirs []string
	var errs []error
	for _, group := range groups {
		errs = append(errs, filepath.WalkDir(group.Dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return err
		}))
	}
	for _, dir := range slices.Backward(dirs) {
		errs = append(errs, os.Remove(dir))
	}
	return errors.Join(errs...)
}
