package hang

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Frame is one call on a Python stack.
type Frame struct{ File, Line, Function string }

// Stack is the stack of a worker's main thread, innermost call first.
type Stack []Frame

var (
	faulthandlerFrame = regexp.MustCompile(`^  File "(.*)", line (\S+) in (.+)$`)
	pySpyFrame        = regexp.MustCompile(`^    (\S+) \((.*):(\d+)\)$`)
)

// ParseFaulthandler finds the stack in the output of a Python that was sent SIGABRT.
func ParseFaulthandler(output string) Stack {
	var stack Stack
	// The main thread is listed last.
	for line := range strings.SplitSeq(output, "\n") {
		if strings.HasSuffix(line, "(most recent call first):") {
			stack = nil
		} else if match := faulthandlerFrame.FindStringSubmatch(line); match != nil {
			stack = append(stack, Frame{File: match[1], Line: match[2], Function: match[3]})
		}
	}
	return stack
}

// ParsePySpy finds the stack in the output of `py-spy dump`.
func ParsePySpy(output string) Stack {
	var stack Stack
	inMain := false
	for line := range strings.SplitSeq(output, "\n") {
		if strings.HasPrefix(line, "Thread ") {
			// Threads have no names in a program that never imported threading.
			inMain = strings.HasSuffix(line, `"MainThread"`) || len(stack) == 0
			if inMain {
				stack = nil
			}
		} else if match := pySpyFrame.FindStringSubmatch(line); match != nil && inMain {
			stack = append(stack, Frame{File: match[2], Line: match[3], Function: match[1]})
		}
	}
	return stack
}

// waitingPlaces are the files in which a worker stands while it waits for its peers. A backward
// pass and a device synchronisation both wait for the collectives queued before them.
var waitingPlaces = []string{
	"torch/distributed/", "torch/nn/parallel/distributed.py", "torch/autograd/", "torch/cuda/", "torch/accelerator/",
	"deepspeed/comm/", "paddle/distributed/", "paddle/base/dygraph/tensor_patch_methods.py",
	"jax/_src/distributed.py", "jax/experimental/multihost_utils.py", "jax/_src/interpreters/pxla.py",
	"tensorflow/python/distribute/", "tensorflow/python/eager/execute.py", "tensorflow/python/ops/gen_collective_ops.py",
}

// Waiting says whether the worker is inside a collective operation, and so probably not the stuck one.
func (s Stack) Waiting() bool {
	return len(s) > 0 && slices.ContainsFunc(waitingPlaces, func(place string) bool { return strings.Contains(s[0].File, place) })
}

// Where names the innermost call, and the line of the user's own code that led there.
func (s Stack) Where() string {
	if len(s) == 0 {
		return ""
	}
	where := "in " + s[0].short()
	if own := slices.IndexFunc(s, func(f Frame) bool { return !f.inLibrary() }); own > 0 {
		where += ", called from " + s[own].short()
	}
	return where
}

func (f Frame) inLibrary() bool {
	return strings.Contains(f.File, "/lib/python") || strings.Contains(f.File, "-packages/") || strings.HasPrefix(f.File, "<frozen")
}

func (f Frame) short() string {
	return fmt.Sprintf("%s (%s:%s)", f.Function, f.File[strings.LastIndexByte(f.File, '/')+1:], f.Line)
}

// String lays the stack out like a traceback.
func (s Stack) String() string {
	text := "Stack (most recent call last):"
	for _, f := range slices.Backward(s) {
		text += fmt.Sprintf("\n  File \"%s\", line %s, in %s", f.File, f.Line, f.Function)
	}
	return text
}
