package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A cgroup is a task's control groups, in either version of the interface.
type cgroup interface {
	// create makes the groups and sets their limits.
	create() error
	// enter and place, between them, put new processes into the groups. The
	// first runs once on the thread that starts them, the second for each.
	enter() error
	place(*syscall.SysProcAttr)
	pids() []int
	// kill kills all members at once, where the kernel can.
	kill()
	oomKills() uint64
	// pinnedMemory is what the kernel cannot reclaim. limited is false if the task has no limit.
	pinnedMemory() (bytes uint64, limited bool)
	// measure overwrites those parts of u that the groups account for.
	measure(u *Usage) error
	remove() error
}

func cgroupOf(spec Spec) cgroup {
	if spec.Cgroups.Scope != "" {
		return &cgroupV2{spec: spec, leaf: filepath.Join(spec.Cgroups.Scope, markerOf(spec.ID).cgroupName())}
	}
	return cgroupV1{spec} // with no controllers it does nothing
}

// A setting is a value for one of a cgroup's files.
type setting struct {
	file  string
	value any
	// optional settings are missing from some kernels, such as those without swap.
	optional bool
}

func writeSettings(dir string, settings ...setting) error {
	for _, s := range settings {
		f, err := os.OpenFile(filepath.Join(dir, s.file), os.O_WRONLY|os.O_TRUNC, 0)
		if s.optional && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			_, err = fmt.Fprint(f, s.value)
			err = errors.Join(err, f.Close())
		}
		if err != nil {
			return fmt.Errorf("set %s to %q: %w", s.file, fmt.Sprint(s.value), err)
		}
	}
	return nil
}

// counters holds the numbers in a file of "name value" lines. A file that is one
// number has it under the empty name.
type counters map[string]uint64

func parseCounters(text string) counters {
	c := counters{}
	for line := range strings.Lines(text) {
		name, value, named := strings.Cut(strings.TrimSpace(line), " ")
		if !named {
			name, value = "", name
		}
		if n, err := strconv.ParseUint(value, 10, 64); err == nil {
			c[name] = n
		}
	}
	return c
}

// A counterReader keeps the first error, so that a run of reads needs one check.
type counterReader struct{ err error }

func (r *counterReader) read(dir, file string) counters {
	text, err := os.ReadFile(filepath.Join(dir, file))
	if r.err == nil {
		r.err = err
	}
	return parseCounters(string(text))
}

// optionalCounters reads a file that may be missing.
func optionalCounters(dir, file string) counters { return new(counterReader).read(dir, file) }

func cgroupPids(dir string) []int {
	text, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs")) // a group that is gone has no members
	var pids []int
	for field := range strings.FieldsSeq(string(text)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func makeCgroup(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("make the task's cgroup: %w", err)
	}
	return nil
}

// removeCgroup waits a little for members that are on their way out.
func removeCgroup(dir string) error {
	deadline := time.Now().Add(2 * time.Second)
	for {
		err := unix.Rmdir(dir)
		if err == nil || errors.Is(err, unix.ENOENT) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
		time.Sleep(time.Millisecond)
	}
}

// cpuShares keeps the shares within what the kernel takes.
func (l Limits) cpuShares() int64 { return min(max(l.CPUShares, 2), 262144) }

func (l Limits) cpuPeriod() int64 {
	if l.CPUPeriodMicros == 0 {
		return 100_000
	}
	return l.CPUPeriodMicros
}
