package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/devcluster"
)

const (
	// A job has this many members of one worker each, and may have one fewer. At its maximum
	// no launcher waits for more, which is the best case for the peers.
	fullSize = 3
	// recoveryTimeout is twice what the slowest launcher needs.
	recoveryTimeout = 100 * time.Second
	// restPeriod is how long a world must have run, with nothing else going on, before an event.
	restPeriod = time.Second
	idlePeriod = 3 * time.Second
)

// A launcher runs one job.
type launcher interface {
	// start starts a job of fullSize members. began is asked once they have met.
	start() error
	began() (time.Time, error)
	// ready is false while the launcher is still preparing for the next event.
	ready() bool
	// victim returns a worker whose member the job can do without.
	victim(*world) int
	killWorker(pid int) error
	killMember(workerPid int) error
	addMember() error
	close() error
}

// A trial takes one job through its start, a killed worker, a killed member and a scale-up.
type trial struct {
	*bench
	ctx             context.Context
	name, framework string
	id, dir         string
	steps           *stepLog
	killedAt        time.Time
}

func newTrial(ctx context.Context, b *bench, name, framework string) (*trial, error) {
	b.trials++
	t := &trial{bench: b, ctx: ctx, name: name, framework: framework, id: fmt.Sprint("bench-", b.trials)}
	t.dir = filepath.Join(b.dir, t.id)
	return t, os.Mkdir(t.dir, 0o755)
}

// env is what every launcher's workers get.
func (t *trial) env() map[string]string {
	return map[string]string{
		"STEP_LOG": filepath.Join(t.dir, "steps"), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1",
	}
}

func (t *trial) trainingScript() string { return t.script("train_" + t.framework) }

func runTrial(ctx context.Context, b *bench, name, framework string, open func(*trial) (launcher, error)) (err error) {
	t, err := newTrial(ctx, b, name, framework)
	if err != nil {
		return err
	}
	if t.steps, err = createStepLog(t.env()["STEP_LOG"]); err != nil {
		return err
	}
	defer func() { _ = t.steps.file.Close() }()
	l, err := open(t)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.close()) }()

	if err := t.startJob(l); err != nil {
		return fmt.Errorf("%s: %w", coldStart, err)
	}
	for _, event := range []struct {
		name          figure
		before, after int
		cause         func(*world) error
	}{
		{workerKilled, fullSize, fullSize, func(w *world) error { return l.killWorker(l.victim(w)) }},
		{memberKilled, fullSize, fullSize - 1, func(w *world) error { return l.killMember(l.victim(w)) }},
		{scaleUp, fullSize - 1, fullSize, func(*world) error { return l.addMember() }},
	} {
		if err := t.measure(l, event.name, event.before, event.after, event.cause); err != nil {
			return fmt.Errorf("%s: %w", event.name, err)
		}
	}
	return nil
}

func (t *trial) startJob(l launcher) error {
	if err := l.start(); err != nil {
		return err
	}
	first, err := t.awaitWorld(time.Time{}, fullSize)
	if err != nil {
		return err
	}
	began, err := l.began()
	if _, isFloor := l.(*floor); err != nil || isFloor {
		return err
	}
	t.note(coldStart, first.formed.Sub(began))
	w, err := t.awaitRest(l, fullSize)
	if err != nil {
		return err
	}
	return t.measureFootprint(parentOf(l.victim(w)))
}

func (t *trial) measure(l launcher, event figure, before, after int, cause func(*world) error) error {
	old, err := t.awaitRest(l, before)
	if err != nil {
		return err
	}
	if err := cause(old); err != nil {
		return err
	}
	next, err := t.awaitWorld(old.formed, after)
	if err != nil {
		return err
	}
	from := t.killedAt
	if event == scaleUp {
		from = old.lastStep
	}
	if f, isFloor := l.(*floor); isFloor {
		t.results.add(t.name+withStop, event, next.formed.Sub(from).Seconds())
		from = f.released
	}
	t.note(event, next.formed.Sub(from))
	return nil
}

func (t *trial) note(event figure, took time.Duration) {
	progress("  %s: %s", event, took.Round(time.Millisecond))
	t.results.add(t.name, event, took.Seconds())
}

func (t *trial) awaitWorld(since time.Time, size int) (w *world, err error) {
	err = until(t.ctx, recoveryTimeout, fmt.Sprintf("world of %d", size), func() bool {
		w = t.steps.firstAfter(since, size)
		return w != nil
	})
	return w, err
}

// awaitRest returns a world of the given size that is training undisturbed.
func (t *trial) awaitRest(l launcher, size int) (w *world, err error) {
	err = until(t.ctx, recoveryTimeout, "steady training", func() bool {
		w = t.steps.latest()
		return w.size == size && time.Since(w.formed) > restPeriod && time.Since(w.lastStep) < 100*time.Millisecond && l.ready()
	})
	return w, err
}

// kill sends SIGKILL to a process and then to those that may have died with it, and notes the time.
func (t *trial) kill(pid int, others ...devcluster.Process) error {
	t.killedAt = time.Now()
	err := syscall.Kill(pid, syscall.SIGKILL)
	for _, other := range others {
		_ = syscall.Kill(other.Pid, syscall.SIGKILL)
	}
	return err
}

func (t *trial) killWorker(pid int) error { return t.kill(pid) }

// killMember kills a worker's parent, which is the member's agent, and all below it.
func (t *trial) killMember(workerPid int) error {
	agent := parentOf(workerPid)
	if agent <= 1 {
		return fmt.Errorf("worker %d has no agent", workerPid)
	}
	return t.kill(agent, devcluster.Descendants(agent)...)
}
