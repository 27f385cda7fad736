// Package proc reads what Linux tells of a running process. A process that has gone reads as empty.
package proc

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

func path(pid int, names ...string) string {
	return filepath.Join(append([]string{"/proc", strconv.Itoa(pid)}, names...)...)
}

func list(dir string) []string {
	file, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	names, _ := file.Readdirnames(0)
	return names
}

// field returns the value of "name:" in a file of such lines.
func field(file, name string) string {
	text, _ := os.ReadFile(file)
	for line := range bytes.Lines(text) {
		if value, ok := bytes.CutPrefix(line, []byte(name+":")); ok {
			return string(bytes.TrimSpace(value))
		}
	}
	return ""
}

func number(file, name string) int64 {
	value, _ := strconv.ParseInt(field(file, name), 10, 64)
	return value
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
func Arguments(pid int) []string {
	line, _ := os.ReadFile(path(pid, "cmdline"))
	return strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
}

func program(pid int) string {
	file, _ := os.Readlink(path(pid, "exe"))
	return filepath.Base(strings.TrimSuffix(file, " (deleted)"))
}

func isPython(pid int) bool { return strings.HasPrefix(program(pid), "python") }

func childLister() func(pid int) []int {
	if _, err := os.Stat("/proc/thread-self/children"); err == nil {
		return listedChildren
	}
	// Not every kernel keeps those lists.
	byParent := map[int][]int{}
	for _, pid := range numbers(list("/proc")) {
		parent := int(number(path(pid, "status"), "PPid"))
		byParent[parent] = append(byParent[parent], pid)
	}
	return func(pid int) []int {
		children := byParent[pid]
		delete(byParent, pid)
		return children
	}
}

func listedChildren(pid int) []int {
	var children []int
	for _, thread := range list(path(pid, "task")) {
		text, _ := os.ReadFile(path(pid, "task", thread, "children"))
		children = append(children, numbers(strings.Fields(string(text)))...)
	}
	return children
}

func numbers(words []string) []int {
	var values []int
	for _, word := range words {
		if value, err := strconv.Atoi(word); err == nil {
			values = append(values, value)
		}
	}
	return values
}

// Catches says whether a process has a handler for a signal.
func Catches(pid int, sig syscall.Signal) bool { return inMask(pid, "SigCgt", sig) }

func inMask(pid int, name string, sig syscall.Signal) bool {
	mask, _ := strconv.ParseUint(field(path(pid, "status"), name), 16, 64)
	return mask&(1<<(sig-1)) != 0
}

// Suspended says whether a signal or a debugger has stopped a process.
func Suspended(pid int) bool {
	return strings.HasPrefix(strings.ToUpper(field(path(pid, "status"), "State")), "T")
}
