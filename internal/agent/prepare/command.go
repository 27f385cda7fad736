package prepare

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/agent/worker/output"
	"nomad-driver-elastic/internal/host/sandbox"
)

const (
	// maxErrorText is how much of the end of a program's errors goes into the task's own.
	maxErrorText = 1500
	// lastOutputTime bounds the wait for a pipe that something in the background keeps open.
	lastOutputTime = time.Second
)

// runAsUser returns the standard output of a program that is confined as the workers are. Its standard
// error goes to the task's, and to progress line by line.
func (p *Preparation) runAsUser(ctx context.Context, dir string, env map[string]string, progress func(string), argv ...string) (string, error) {
	stdout, childOut, outErr := os.Pipe()
	stderr, childErr, errErr := os.Pipe()
	defer closeAll(stdout, stderr)
	if err := errors.Join(outErr, errErr); err != nil {
		closeAll(childOut, childErr)
		return "", err
	}
	process, err := p.sandbox.Start(sandbox.Command{Argv: argv, Dir: dir, Env: output.Environ(env), Stdout: childOut, Stderr: childErr})
	closeAll(childOut, childErr)
	if err != nil {
		return "", err
	}
	go func() {
		killWhenDone(ctx, process)
		_, _ = stdout.SetReadDeadline(time.Now().Add(lastOutputTime)), stderr.SetReadDeadline(time.Now().Add(lastOutputTime))
	}()
	printed := make(chan []byte)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(stdout, maxTextFile))
		_, _ = io.Copy(io.Discard, stdout)
		printed <- text
	}()
	said := ""
	for lines := bufio.NewReader(stderr); ; {
		line, err := lines.ReadSlice('\n')
		_ = p.stderr.SetWriteDeadline(time.Now().Add(lastOutputTime))
		_, _ = p.stderr.Write(line)
		_ = p.stderr.SetWriteDeadline(time.Time{})
		if words := strings.Join(strings.Fields(string(line)), " "); words != "" {
			progress(words)
			said += " " + words
			said = said[max(len(said)-maxErrorText, 0):]
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			break
		}
	}
	text := <-printed
	switch exit := process.Exit(); {
	case exit.OutOfMemory:
		return "", fmt.Errorf("%s was killed for exceeding the task's memory limit", programName(argv))
	case exit.Code != 0:
		return "", fmt.Errorf("%s exited %d:%s", programName(argv), exit.Code, strings.ToValidUTF8(said, ""))
	}
	return string(text), nil
}

func programName(argv []string) string { return argv[0][strings.LastIndex(argv[0], "/")+1:] }

// killWhenDone returns when the process has ended.
func killWhenDone(ctx context.Context, process *sandbox.Process) {
	select {
	case <-ctx.Done():
		process.SignalGroup(syscall.SIGKILL)
	case <-process.Done():
	}
	<-process.Done()
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
