// Package proc reads what Linux tells of a running process. A process that has gone reads as empty.
package proc

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
)

func path(pid int, names ...string) string {
	return filepath.Join(append([]string{"/proc", strconv.Itoa(pid)}, names...)...)
}

// read calls one of procfs's readers, and returns the zero value if that fails.
func read[T any](pid int, reader func(procfs.Proc) (T, error)) (value T) {
	if process, err := procfs.NewProc(pid); err == nil {
		value, _ = reader(process)
	}
	return value
}

// All lists the processes that there are.
func All() ([]int, error) {
	processes, err := procfs.AllProcs()
	pids := make([]int, len(processes))
	for i, process := range processes {
		pids[i] = process.PID
	}
	return pids, err
}

// Tree returns a process and its descendants, parents first.
func Tree(pid int) []int {
	childrenOf := childLister()
	tree := []int{pid}
	for i := 0; i < len(tree); i++ {
		tree = append(tree, childrenOf(tree[i])...)
	}
	return tree
}

// Pythons returns the process if it is Python, and otherwise the Pythons that it wraps.
// What those start in turn, such as data loaders, is left out.
func Pythons(pid int) []int {
	if isPython(pid) {
		return []int{pid}
	}
	childrenOf := childLister()
	var pythons []int
	for queue := childrenOf(pid); len(queue) > 0; queue = queue[1:] {
		if isPython(queue[0]) {
			pythons = append(pythons, queue[0])
		} else {
			queue = append(queue, childrenOf(queue[0])...)
		}
	}
	return pythons
}

// Arguments returns the command line of a process.
func Arguments(pid int) []string { return read(pid, procfs.Proc.CmdLine) }

func program(pid int) string {
	return filepath.Base(strings.TrimSuffix(read(pid, procfs.Proc.Executable), " (deleted)"))
}

func isPython(pid int) bool { return strings.HasPrefix(program(pid), "python") }

func childLister() func(pid int) []int {
	if _, err := os.Stat("/proc/thread-self/children"); err == nil {
		return listedChildren
	}
	// Not every kernel keeps those lists.
	byParent := map[int][]int{}
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil {
			byParent[stat.PPID] = append(byParent[stat.PPID], process.PID)
		}
	}
	return func(pid int) []int {
		children := byParent[pid]
		delete(byParent, pid)
		return children
	}
}

// listedChildren reads the kernel's own lists, for which procfs has no reader.
func listedChildren(pid int) []int {
	var children []int
	threads, _ := procfs.AllThreads(pid)
	for _, thread := range threads {
		text, _ := os.ReadFile(path(pid, "task", strconv.Itoa(thread.PID), "children"))
		for word := range strings.FieldsSeq(string(text)) {
			if child, err := strconv.Atoi(word); err == nil {
				children = append(children, child)
			}
		}
	}
	return children
}

// Catches says whether a process has a handler for a signal.
func Catches(pid int, sig syscall.Signal) bool { return inMask(pid, "SigCgt", sig) }

// Pending says whether a process has been sent a signal that it has not yet taken.
func Pending(pid int, sig syscall.Signal) bool { return inMask(pid, "ShdPnd", sig) }

// inMask looks a signal up in one of the masks in the status file, which procfs leaves out.
func inMask(pid int, name string, sig syscall.Signal) bool {
	status, _ := os.ReadFile(path(pid, "status"))
	for line := range bytes.Lines(status) {
		if value, ok := bytes.CutPrefix(line, []byte(name+":")); ok {
			mask, _ := strconv.ParseUint(string(bytes.TrimSpace(value)), 16, 64)
			return mask&(1<<(sig-1)) != 0
		}
	}
	return false
}

// Suspended says whether a signal or a debugger has stopped a process.
func Suspended(pid int) bool { return strings.EqualFold(read(pid, procfs.Proc.Stat).State, "T") }
