package proc

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

var (
	frameworkLibrary = regexp.MustCompile(`/(libtorch|libpaddle|libtensorflow|jaxlib/)`)
	shells           = []string{"sh", "bash", "dash", "ash", "zsh", "ksh", "busybox"}
)

// Audience finds who in a process tree a signal to stop is meant for: the innermost programs that
// handle it, but not their helpers. The wrappers are the processes above those, innermost first.
// If nobody handles it, the root is the only listener.
func Audience(root int, sig syscall.Signal) (listeners, wrappers []int) {
	childrenOf := childLister()
	var visit func(pid int, underScript bool) bool
	visit = func(pid int, underScript bool) (found bool) {
		children := childrenOf(pid)
		if pid == root && len(children) == 0 {
			return false
		}
		trains := HasFramework(pid)
		script := trains || isPython(pid)
		// A script may block the signal, and take it with sigwait.
		handles := Catches(pid, sig) || script && inMask(pid, "SigBlk", sig)
		if !handles || !trains {
			for _, child := range children {
				if !script || !isHelper(child, pid, handles) {
					found = visit(child, underScript || script) || found
				}
			}
		}
		switch {
		case found:
			wrappers = append(wrappers, pid)
		case handles && (script || !underScript):
			listeners, found = append(listeners, pid), true
		}
		return found
	}
	if !visit(root, false) {
		return []int{root}, nil
	}
	return listeners, wrappers
}

// isHelper knows a script's data loaders. A parent with no handler may have started the trainers in the same way.
func isHelper(child, parent int, parentHandles bool) bool {
	argv := Arguments(child)
	spawned := slices.ContainsFunc(argv, func(arg string) bool { return strings.HasPrefix(arg, "from multiprocessing.") })
	return slices.Equal(argv, Arguments(parent)) || parentHandles && spawned
}

// HasFramework says whether a process has loaded a training framework.
func HasFramework(pid int) bool {
	maps, _ := os.ReadFile(path(pid, "maps"))
	return frameworkLibrary.Match(maps)
}

// IsShell says whether a process is a shell.
func IsShell(pid int) bool { return slices.Contains(shells, program(pid)) }

// InBackground says whether a shell started a process with "&", which makes it ignore SIGQUIT.
func InBackground(pid int) bool { return inMask(pid, "SigIgn", syscall.SIGQUIT) }
