package output

import (
	"slices"

	"nomad-driver-elastic/internal/host/sandbox"
)

// Start starts a process with the given environment and with new pipes for its output.
func Start(box *sandbox.Sandbox, command sandbox.Command, env map[string]string) (*sandbox.Process, *Pipes, error) {
	pipes, err := NewPipes()
	if err != nil {
		return nil, nil, err
	}
	command.Env = Environ(env)
	command.Stdout, command.Stderr = pipes.Child[Stdout], pipes.Child[Stderr]
	process, err := box.Start(command)
	if err != nil {
		pipes.Close()
		return nil, nil, err
	}
	pipes.CloseChildEnds()
	return process, pipes, nil
}

// Environ turns an environment into the form that a process is started with.
func Environ(env map[string]string) []string {
	list := make([]string, 0, len(env))
	for name, value := range env {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}
