package run

import (
	"fmt"
	"time"

	"nomad-driver-elastic/internal/base/format"
)

// MaxDetail bounds Failure.Detail, in bytes.
const MaxDetail = 3000

// Failure is the evidence about one worker that ended badly or stopped making progress.
type Failure struct {
	Generation uint64 `json:"generation"`
	Rank       int    `json:"rank"`
	LocalRank  int    `json:"local_rank"`
	// Log is the name of the worker's file under alloc/logs/<task>/.
	Log string `json:"log,omitempty"`

	ExitCode int `json:"exit_code,omitempty"`
	// Signal is the name of the signal that killed the worker, such as "SIGKILL".
	Signal     string `json:"signal,omitempty"`
	OutOfMem   bool   `json:"out_of_memory,omitempty"`
	Hung       bool   `json:"hung,omitempty"`
	NotStarted bool   `json:"not_started,omitempty"`
	// StartOver is set when the worker must be started in another way, such as cold. That is nobody's fault.
	StartOver bool `json:"start_over,omitempty"`

	// Summary is one line: the exception, the last line of output, or where a hung worker stands.
	Summary string `json:"summary,omitempty"`
	// Detail is the Python traceback or stack, or else the last lines of output.
	Detail string `json:"detail,omitempty"`
	// Symptom is set when the worker merely lost, or is waiting for, a peer.
	Symptom bool `json:"symptom,omitempty"`

	// At is the first sign of the failure on this machine's clock. It never leaves the machine.
	At time.Time `json:"-"`

	// Step fills in the rest.

	// Lead is how long before the member saw the order to stop the first sign came. All members
	// see that order together, so leads compare across machines whose clocks disagree.
	Lead   time.Duration `json:"lead_ns,omitempty"`
	Member string        `json:"member,omitempty"`
	Alloc  string        `json:"alloc,omitempty"`
	Task   string        `json:"task,omitempty"`
	Node   string        `json:"node,omitempty"`
	// Peers counts the other workers of the generation, which went down with this one.
	Peers int `json:"peers,omitempty"`

	Unknown format.Unknown `json:"-"`
}

// String names the rank, its node and what happened to it.
func (f Failure) String() string {
	text := fmt.Sprintf("rank %d on %s %s in generation %d", f.Rank, f.Node, f.verb(), f.Generation)
	if f.Summary != "" {
		text += ": " + f.Summary
	}
	if f.Peers > 0 {
		text += "; " + Count(f.Peers, "peer") + " stopped"
	}
	return text
}

func (f Failure) verb() string {
	switch {
	case f.NotStarted:
		return "could not start"
	case f.Hung:
		return "hung"
	case f.OutOfMem:
		return "was killed for exceeding the task's memory limit"
	case f.Signal != "":
		return "was killed by " + f.Signal
	}
	return fmt.Sprintf("exited %d", f.ExitCode)
}

// Count writes a number with its noun, such as "2 peers".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
