package proc

import (
	"os"
	"slices"

	"github.com/prometheus/procfs"
)

// InterpreterSocketVariable names the socket on which a warm interpreter waits, as its descriptor 3.
// The preload hook hides the variable from the script, and gives up that descriptor at the launch.
const InterpreterSocketVariable = "ELASTIC_PRELOAD_SOCKET"

// IsWaitingInterpreter says whether a process is a warm interpreter that no generation has taken yet.
func IsWaitingInterpreter(pid int) bool {
	socket, err := os.Readlink(path(pid, "fd", "3"))
	return err == nil && slices.Contains(read(pid, procfs.Proc.Environ), InterpreterSocketVariable+"="+socket)
}
