package cause

import "strings"

// symptoms are the words, in lower case, of errors that only say that a peer went away or never came.
var symptoms = []string{
	// Sockets, and so gloo, the c10d store and Paddle's store.
	"connection reset", "connectionreseterror", "connection refused", "connectionrefusederror",
	"connection closed", "connection was likely closed", "connectionabortederror", "broken pipe", "brokenpipeerror",
	"socket closed", "socket unexpectedly closed", "socket timeout", "transport endpoint is not connected",
	// gloo
	"timed out waiting", "connectfullmesh failed", "application timeout caused pair closure", "gloo/transport/tcp/pair",
	// c10d
	"distnetworkerror", "diststoreerror", "failed to recv, got 0 bytes", "client socket has timed out",
	"failed to pass monitoredbarrier",
	// NCCL
	"ncclremoteerror", "remote process exited", "nccl communicator was aborted", "collective operation timeout",
	// Paddle
	"tcp receive error", "tcp send error", "tcpstore timeouted",
	// JAX and TensorFlow
	"jax distributed service detected fatal errors", "stopped sending heartbeats", "coordination service",
	"coordinationservice", "failed to connect to all addresses", "unavailableerror", "barrier timed out",
	"collective ops is aborted by",
}

// IsSymptom says whether an error message merely tells of a lost peer.
func IsSymptom(message string) bool {
	message = strings.ToLower(message)
	// gloo reports ranks that disagree on a tensor's size from the same file as a lost peer.
	if strings.Contains(message, "enforce fail") && !strings.Contains(message, "connect") {
		return false
	}
	for _, words := range symptoms {
		if strings.Contains(message, words) {
			return true
		}
	}
	return false
}

// fatalLine returns the line that says why native code aborted, or "".
func fatalLine(output string) string {
	lines := strings.Split(output, "\n")
	for i := len(lines) - 1; i >= 0; i-- {
		line := strings.TrimSpace(lines[i])
		if message, ok := strings.CutPrefix(line, "what():"); ok {
			return message
		}
		if IsSymptom(line) {
			return line
		}
	}
	return ""
}
