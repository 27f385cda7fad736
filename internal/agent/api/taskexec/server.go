package taskexec

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/host/sandbox"
)

// Handler runs commands in a task's sandbox. They outlast its generations.
type Handler struct {
	Sandbox *sandbox.Sandbox
	Env     []string
	Dir     string
}

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request Request
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = json.Unmarshal(body, &request)
	}
	var c *command
	if err == nil {
		c, err = h.start(request)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	defer c.streams.close()
	defer c.kill()

	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer func() { _ = conn.Close() }()
	if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+upgradeName+"\r\n\r\n"); err != nil {
		return
	}
	c.outputs = json.NewEncoder(conn)
	go c.feed(json.NewDecoder(buffered))
	c.report()
}

type command struct {
	process *sandbox.Process
	streams streams
	tty     bool

	mu      sync.Mutex
	outputs *json.Encoder
}

func (h Handler) start(request Request) (*command, error) {
	open := openPipes
	if request.TTY {
		open = openTerminal
	}
	ours, theirs, err := open()
	defer theirs.close()
	var process *sandbox.Process
	if err == nil {
		process, err = h.Sandbox.Start(sandbox.Command{
			Argv: request.Argv, Env: h.Env, Dir: h.Dir, TTY: request.TTY, SkipSweep: true,
			Stdin: theirs.stdin, Stdout: theirs.stdout, Stderr: theirs.stderr,
		})
	}
	if err != nil {
		ours.close()
		return nil, err
	}
	return &command{process: process, streams: ours, tty: request.TTY}, nil
}

func (c *command) kill() { c.process.SignalGroup(syscall.SIGKILL) }

// send kills the command if the driver has gone.
func (c *command) send(output Output) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.outputs.Encode(output) != nil {
		c.kill()
	}
}

// feed passes input on until the driver goes. Input that the command no longer
// takes is dropped, as in a shell's pipeline.
func (c *command) feed(inputs *json.Decoder) {
	const endOfFile = 4 // Ctrl-D
	defer c.kill()
	for {
		var input Input
		if inputs.Decode(&input) != nil {
			return
		}
		if c.tty && input.Rows|input.Columns != 0 {
			_ = resize(c.streams.stdin, input.Rows, input.Columns)
		}
		c.write(input.Stdin)
		switch {
		case input.CloseStdin && c.tty:
			c.write([]byte{endOfFile})
		case input.CloseStdin:
			_ = c.streams.stdin.Close()
		}
	}
}

func (c *command) write(data []byte) {
	for len(data) > 0 {
		_ = c.streams.stdin.SetWriteDeadline(time.Now().Add(time.Second))
		n, err := c.streams.stdin.Write(data)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		data = data[n:]
		c.send(Output{}) // while we do not read, only a write tells whether the driver is there
	}
}

// report sends all output, then the exit.
func (c *command) report() {
	var relays sync.WaitGroup
	relays.Go(func() { c.relay(c.streams.stdout, func(data []byte) Output { return Output{Stdout: data} }) })
	if !c.tty {
		relays.Go(func() { c.relay(c.streams.stderr, func(data []byte) Output { return Output{Stderr: data} }) })
	}
	exit := c.process.Exit()
	relays.Wait()
	c.send(Output{Exit: &Exit{Code: exit.Code, Signal: int(exit.Signal), OutOfMemory: exit.OutOfMemory}})
}

// relay copies one stream until its end. A background process can hold the
// stream open for ever, so once the command has ended, relay takes only what
// is already there.
func (c *command) relay(stream *os.File, wrap func([]byte) Output) {
	const largestPipe = 1 << 20
	go func() {
		<-c.process.Done()
		_ = stream.SetReadDeadline(time.Now())
	}()
	buffer := make([]byte, 32<<10)
	for {
		n, err := stream.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			return
		}
		c.send(wrap(buffer[:n]))
	}
	for left := largestPipe; left > 0; {
		var n int
		err := withDescriptor(stream, func(fd int) (err error) {
			n, err = syscall.Read(fd, buffer)
			return err
		})
		if err != nil || n <= 0 {
			return
		}
		c.send(wrap(buffer[:n]))
		left -= n
	}
}
