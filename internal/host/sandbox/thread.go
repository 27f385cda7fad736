package sandbox

import (
	"errors"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// ErrClosed is returned by a Sandbox after Close.
var ErrClosed = errors.New("the sandbox is closed")

// A thread is an OS thread with its own namespaces, cgroups or user. It runs
// nothing but what it is handed, and ends when stopped.
type thread struct {
	calls   chan func() error
	results chan error
	stopped chan struct{}
	stop    func()
}

// startThread returns once prepare has run on the new thread.
func startThread(prepare func() error) (*thread, error) {
	t := &thread{calls: make(chan func() error), results: make(chan error), stopped: make(chan struct{})}
	t.stop = sync.OnceFunc(func() { close(t.stopped) })
	go t.serve(make(chan struct{}))
	if err := t.run(prepare); err != nil {
		t.stop()
		return nil, err
	}
	return t, nil
}

func (t *thread) serve(locked chan<- struct{}) {
	runtime.LockOSThread()
	if unix.Gettid() == os.Getpid() {
		// The main thread stands for the whole process in /proc and in memory
		// accounting. Occupy it until another thread has taken over.
		other := make(chan struct{})
		go t.serve(other)
		<-other
		runtime.UnlockOSThread()
		return
	}
	close(locked)
	for {
		select {
		case call := <-t.calls:
			t.results <- call()
		case <-t.stopped:
			return // still locked, so the runtime discards the thread
		}
	}
}

func (t *thread) run(call func() error) error {
	select {
	case t.calls <- call:
		return <-t.results
	case <-t.stopped:
		return ErrClosed
	}
}

// A threadPool runs calls on threads that were all prepared alike. A call that
// blocks holds up no other.
type threadPool struct {
	prepare func() error

	mu     sync.Mutex
	idle   []*thread
	closed bool
}

func (p *threadPool) run(call func() error) error {
	t, err := p.take()
	if err != nil {
		return err
	}
	defer p.put(t)
	return t.run(call)
}

func (p *threadPool) take() (*thread, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, ErrClosed
	}
	if last := len(p.idle) - 1; last >= 0 {
		t := p.idle[last]
		p.idle = p.idle[:last]
		return t, nil
	}
	return startThread(p.prepare)
}

func (p *threadPool) put(t *thread) {
	const maxIdle = 2
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle) == maxIdle {
		t.stop()
		return
	}
	p.idle = append(p.idle, t)
}

func (p *threadPool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.idle {
		t.stop()
	}
	p.idle, p.closed = nil, true
}
