package driver

import (
	"context"
	"fmt"

	"nomad-driver-elastic/internal/agent/api/taskexec"
	"nomad-driver-elastic/internal/base/printable"
	"nomad-driver-elastic/internal/nomadplugin"
)

// maxCheckOutput bounds each stream of a script check. Consul keeps far less.
const maxCheckOutput = 64 << 10

// startCommand runs a command in a task until ctx ends.
func (d *driver) startCommand(ctx context.Context, id string, request taskexec.Request) (*taskexec.Session, error) {
	t, err := d.task(id)
	if err != nil {
		return nil, err
	}
	conn, err := t.agent.Dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("the member's agent does not answer: %w", err)
	}
	return taskexec.Start(ctx, conn, request)
}

// ExecTask runs a script check.
func (d *driver) ExecTask(
	ctx context.Context, id string, argv []string,
) (output nomadplugin.ExecOutput, _ nomadplugin.Exit, _ error) {
	session, err := d.startCommand(ctx, id, taskexec.Request{Argv: argv})
	if err != nil {
		return output, nomadplugin.Exit{}, err
	}
	// A command that has ended already takes no input, and its result still comes.
	_ = session.Send(taskexec.Input{CloseStdin: true})
	keep := func(kept, more []byte) []byte {
		return append(kept, more[:min(len(more), maxCheckOutput-len(kept))]...)
	}
	exit, err := session.Receive(func(stdout, stderr []byte) error {
		output.Stdout, output.Stderr = keep(output.Stdout, stdout), keep(output.Stderr, stderr)
		return nil
	})
	return output, commandExit(exit), err
}

// ExecTaskStreaming is nomad alloc exec.
func (d *driver) ExecTaskStreaming(
	ctx context.Context, id string, command nomadplugin.ExecCommand, stream nomadplugin.ExecStream,
) (nomadplugin.Exit, error) {
	session, err := d.startCommand(ctx, id, taskexec.Request{Argv: command.Argv, TTY: command.TTY})
	if err != nil {
		// Nomad would show an error as "unexpected EOF", so answer as a shell does.
		const cannotRun = 127
		message := nomadplugin.ExecOutput{Stderr: []byte(printable.Line(err.Error()) + "\r\n")}
		return nomadplugin.Exit{Code: cannotRun}, stream.Send(message)
	}
	go forwardInput(stream, session)

	exit, err := session.Receive(func(stdout, stderr []byte) error {
		return stream.Send(nomadplugin.ExecOutput{Stdout: stdout, Stderr: stderr})
	})
	return commandExit(exit), err
}

func forwardInput(stream nomadplugin.ExecStream, session *taskexec.Session) {
	for {
		in, err := stream.Receive()
		if err == nil {
			err = session.Send(taskexec.Input{
				Stdin: in.Stdin, CloseStdin: in.CloseStdin, Rows: in.Rows, Columns: in.Columns,
			})
		}
		if err != nil {
			return
		}
	}
}

func commandExit(exit taskexec.Exit) nomadplugin.Exit {
	return nomadplugin.Exit{Code: exit.Code, Signal: exit.Signal, OutOfMemory: exit.OutOfMemory}
}
