// Package taskexec runs one-off commands inside a running task, for
// `nomad alloc exec` and script checks.
//
// The driver posts a Request to the agent. The connection is then upgraded, and
// carries Input one way and Output the other as JSON until the command ends.
// Closing the connection kills the command.
package taskexec

// Path is the agent's route.
const Path = "/v1/exec"

const upgradeName = "elastic-exec"

// Request is the command to run.
type Request struct {
	Argv []string `json:"argv"`
	TTY  bool     `json:"tty,omitempty"`
}

// Input goes to the command.
type Input struct {
	Stdin      []byte `json:"stdin,omitempty"`
	CloseStdin bool   `json:"close_stdin,omitempty"`
	// Rows and Columns resize the terminal, unless both are 0.
	Rows    uint16 `json:"rows,omitempty"`
	Columns uint16 `json:"columns,omitempty"`
}

// Output comes from the command. The last one has Exit.
type Output struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	Exit   *Exit  `json:"exit,omitempty"`
}

// Exit is how the command ended.
type Exit struct {
	Code        int  `json:"code"`
	Signal      int  `json:"signal,omitempty"`
	OutOfMemory bool `json:"out_of_memory,omitempty"`
}
