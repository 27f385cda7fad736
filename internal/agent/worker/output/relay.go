package output

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Stream is stdout or stderr.
type Stream int

// The streams.
const (
	Stdout Stream = iota
	Stderr
)

const (
	pipeBytes = 256 << 10
	readBytes = 64 << 10
	// flushAfter is how long an unfinished line is held back.
	flushAfter = time.Second
)

// A stream that trickles is left alone for this long between reads. Waking for every line would
// take the worker's CPU, and make each of its writes slower. Stderr is read sooner,
// as the time of a read dates its tracebacks.
var batchInterval = [...]time.Duration{Stdout: 100 * time.Millisecond, Stderr: 40 * time.Millisecond}

// Pipes carry one process's stdout and stderr.
type Pipes struct {
	// Child holds the ends to give to the process, by Stream.
	Child [2]*os.File
	// The other ends stay out of Go's poller, which would wake for every write.
	ours     [2]int
	capacity int
	stop     int
}

// NewPipes makes the pipes for one process.
func NewPipes() (*Pipes, error) {
	stop, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	p := &Pipes{ours: [2]int{-1, -1}, stop: stop, capacity: pipeBytes}
	for stream := range p.ours {
		var ends [2]int
		if err = unix.Pipe2(ends[:], unix.O_CLOEXEC); err == nil {
			p.ours[stream], p.Child[stream] = ends[0], os.NewFile(uintptr(ends[1]), "worker output")
			err = unix.SetNonblock(ends[0], true)
		}
		if err != nil {
			p.Close()
			return nil, os.NewSyscallError("pipe", err)
		}
		// A user's share of pipe memory can run out. The pipe then keeps its size.
		if _, err := unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, pipeBytes); err != nil {
			size, _ := unix.FcntlInt(uintptr(ends[0]), unix.F_GETPIPE_SZ, 0)
			p.capacity = min(p.capacity, size)
		}
	}
	return p, nil
}

// CloseChildEnds is for when the process has its copies.
func (p *Pipes) CloseChildEnds() {
	for stream, end := range p.Child {
		if end != nil {
			_ = end.Close()
			p.Child[stream] = nil
		}
	}
}

// Close discards pipes that were never given to a Relay.
func (p *Pipes) Close() {
	p.CloseChildEnds()
	for _, fd := range []int{p.ours[Stdout], p.ours[Stderr], p.stop} {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}

// Route says where a worker's lines go.
type Route struct {
	Log *Spool
	// Console, by Stream, gets each line after Prefix.
	Console [2]*Spool
	Prefix  string
	// Observe sees every line, even those that are dropped later. It must not keep them.
	Observe func(stream Stream, lines []byte, at time.Time)
}

// Relay moves a process's output along its route.
type Relay struct {
	pipes *Pipes
	route Route
	done  chan struct{}

	mu                     sync.Mutex
	streams                [2]streamState
	chunk, lines, prefixed []byte
}

type streamState struct {
	splitter    lineSplitter
	ended       bool
	lastRead    time.Time
	pausedUntil time.Time
	flushAt     time.Time // zero without an unfinished line
}

// NewRelay takes over the pipes.
func NewRelay(pipes *Pipes, route Route) *Relay {
	r := &Relay{pipes: pipes, route: route, done: make(chan struct{}), chunk: make([]byte, readBytes)}
	go r.run()
	return r
}

func (r *Relay) run() {
	defer close(r.done)
	for {
		watched, timeout := r.plan(time.Now())
		if _, err := unix.Poll(watched[:], timeout); err != nil && !errors.Is(err, unix.EINTR) {
			time.Sleep(batchInterval[Stderr]) // out of kernel memory
		}
		if watched[len(r.streams)].Revents != 0 {
			return
		}
		r.mu.Lock()
		for stream := range r.streams {
			if watched[stream].Revents != 0 {
				r.pump(Stream(stream))
			}
			if due := r.streams[stream].flushAt; !due.IsZero() && time.Now().After(due) {
				r.flush(Stream(stream))
			}
		}
		r.mu.Unlock()
	}
}

// plan returns what to wait for, and for how many milliseconds.
func (r *Relay) plan(now time.Time) (watched [3]unix.PollFd, timeout int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	timeout = -1
	wakeAt := func(at time.Time) {
		if wait := max(int(at.Sub(now).Milliseconds()), 0) + 1; timeout < 0 || wait < timeout {
			timeout = wait
		}
	}
	for stream := range r.streams {
		state := &r.streams[stream]
		watched[stream].Fd = -1
		if now.Before(state.pausedUntil) {
			wakeAt(state.pausedUntil)
		} else if !state.ended {
			watched[stream] = unix.PollFd{Fd: int32(r.pipes.ours[stream]), Events: unix.POLLIN}
		}
		if !state.flushAt.IsZero() {
			wakeAt(state.flushAt)
		}
	}
	watched[len(r.streams)] = unix.PollFd{Fd: int32(r.pipes.stop), Events: unix.POLLIN}
	return watched, timeout
}

// pump reads what the pipe holds now, and no more, so it ends under a flood too.
func (r *Relay) pump(stream Stream) {
	state := &r.streams[stream]
	total := 0
	for total < pipeBytes && !state.ended {
		n, err := unix.Read(r.pipes.ours[stream], r.chunk)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		if n <= 0 {
			state.ended = true
			r.flush(stream)
			return
		}
		total += n
		r.lines = state.splitter.split(r.lines[:0], r.chunk[:n])
		if len(state.splitter.partial) == 0 {
			state.flushAt = time.Time{}
		} else if state.flushAt.IsZero() || len(r.lines) > 0 {
			state.flushAt = time.Now().Add(flushAfter)
		}
		r.deliver(stream)
		if n < len(r.chunk) {
			break
		}
	}
	if total == 0 {
		return
	}
	// Pause no longer than the stream needs, at its present rate, to fill a quarter of the pipe.
	now := time.Now()
	if gap := now.Sub(state.lastRead); gap < 2*batchInterval[stream] && total < r.pipes.capacity/2 {
		state.pausedUntil = now.Add(min(
			batchInterval[stream], gap*time.Duration(r.pipes.capacity/4)/time.Duration(total)))
	}
	state.lastRead = now
}

func (r *Relay) flush(stream Stream) {
	r.streams[stream].flushAt = time.Time{}
	r.lines = r.streams[stream].splitter.flush(r.lines[:0])
	r.deliver(stream)
}

func (r *Relay) deliver(stream Stream) {
	if len(r.lines) == 0 {
		return
	}
	r.route.Observe(stream, r.lines, time.Now())
	r.route.Log.Put(r.lines)
	r.prefixed = r.prefixed[:0]
	for line := range bytes.Lines(r.lines) {
		r.prefixed = append(append(r.prefixed, r.route.Prefix...), line...)
	}
	r.route.Console[stream].Put(r.prefixed)
}

// CatchUp returns once all that the process has written so far has been observed.
func (r *Relay) CatchUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for stream := range r.streams {
		r.pump(Stream(stream))
		r.flush(Stream(stream))
	}
}

// Close relays what is left and closes the pipes.
func (r *Relay) Close() {
	_, _ = unix.Write(r.pipes.stop, binary.NativeEndian.AppendUint64(nil, 1)) // cannot fail: it is the only write
	<-r.done
	r.CatchUp()
	r.pipes.Close()
}
