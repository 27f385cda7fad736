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

// SignalTargets finds the processes in a tree that should get a stop signal: the innermost programs
// that handle it, but not their helpers. The wrappers are the processes above those, innermost first.
// If nobody handles it, the root is the only target.
func SignalTargets(root int, sig syscall.Signal) (targets, wrappers []int) {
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
			targets, found = append(targets, pid), true
		}
		return found
	}
	if !visit(root, false) {
		return []int{root}, nil
	}
	return targets, wrappers
}

// isHelper recognises a script's data loaders. What multiprocessing starts counts only if the parent
// handles the signal, as a parent without a handler may have started the trainers that way.
func isHelper(child, parent int, parentHandles bool) bool {
	argv := Arguments(child)
	spawned := slices.ContainsFunc(argv, func(arg string) bool { return strings.HasPrefix(arg, "from multiprocessing.") })
	return slices.Equal(argv, Arguments(parent)) || parentHandles && spawned
}

// HasFramework says whether a process has loaded a training framework.
// It searches the file whole: procfs takes 5 ms to parse 2,000 mappings, against 2 ms, and a restart waits for it.
func HasFramework(pid int) bool {
	maps, _ := os.ReadFile(path(pid, "maps"))
	return frameworkLibrary.Match(maps)
}

// IsShell says whether a process is a shell.
func IsShell(pid int) bool { return slices.Contains(shells, program(pid)) }

// InBackground says whether a shell started a process with "&", which makes it ignore SIGQUIT.
func InBackground(pid int) bool { return inMask(pid, "SigIgn", syscall.SIGQUIT) }
