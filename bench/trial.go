package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"nomad-driver-elastic/internal/dev/devcluster"
)

const (
	// A job has this many members of one worker each, and may have one fewer. At its maximum
	// no launcher waits for more, which is the best case for the peers.
	fullSize   = 3
	idlePeriod = 3 * time.Second
)

// A launcher runs one job.
type launcher interface {
	start(members int) error
	// began is asked once fullSize members have met.
	began() (time.Time, error)
	// tend is called while the benchmark waits.
	tend()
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
	ctx               context.Context
	name, environment string
	workload
	id, dir  string
	steps    *stepLog
	launcher launcher
	killedAt time.Time
	// rested is the last world that awaitOrdinarySteps returned.
	rested *world
}

func newTrial(ctx context.Context, b *bench, name, environment string) (*trial, error) {
	b.trials++
	t := &trial{bench: b, ctx: ctx, name: name, environment: environment, id: fmt.Sprint("bench-", b.trials)}
	t.dir = filepath.Join(b.dir, t.id)
	t.workload = t.chooseWorkload()
	return t, os.Mkdir(t.dir, 0o755)
}

// env is what every launcher's workers get.
func (t *trial) env() map[string]string {
	return map[string]string{
		"STEP_LOG": filepath.Join(t.dir, "steps"), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1",
	}
}

type event struct {
	name          figure
	before, after int
	cause         func(launcher, *world) error
}

var events = []event{
	{workerKilled, fullSize, fullSize, func(l launcher, w *world) error { return l.killWorker(l.victim(w)) }},
	{memberKilled, fullSize, fullSize - 1, func(l launcher, w *world) error { return l.killMember(l.victim(w)) }},
	{scaleUp, fullSize - 1, fullSize, func(l launcher, _ *world) error { return l.addMember() }},
}

func eventsOf(name string) []event {
	if name == stateTrainer {
		return []event{{scaleDown, fullSize, fullSize - 1, func(l launcher, _ *world) error { return l.(*elastic).scaleBy(-1) }}}
	}
	// Where state is kept, the scale-up serves only to time a hand-over.
	if _, kept := keptJobs[name]; kept && name != stateLarge {
		return events[:len(events)-1]
	}
	return events
}

// runTrials goes through the events in one job, and starts another for those that follow a failure.
func runTrials(ctx context.Context, b *bench, name, environment string, open func(*trial) (launcher, error)) (failures error) {
	for left := eventsOf(name); len(left) > 0 && ctx.Err() == nil; {
		t, err := newTrial(ctx, b, name, environment)
		if err != nil {
			return err
		}
		tried, err := t.run(open, left)
		if failures = errors.Join(failures, err); tried == 0 {
			break
		}
		left = left[tried:]
	}
	return failures
}

func (t *trial) run(open func(*trial) (launcher, error), left []event) (tried int, err error) {
	if t.steps, err = createStepLog(t.env()["STEP_LOG"]); err != nil {
		return 0, err
	}
	defer func() { _ = t.steps.file.Close() }()
	defer func() { _ = os.RemoveAll(filepath.Join(t.dir, "checkpoints")) }()
	if t.launcher, err = open(t); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, t.launcher.close()) }()

	if err := t.startJob(left[0].before, len(left) == len(events) && !t.stateful); err != nil {
		return 0, t.missed(coldStart, err)
	}
	measure := t.measure
	if t.stateful {
		measure = t.measureLoss
	}
	for i, e := range left {
		if err := measure(e); err != nil {
			return i + 1, t.missed(e.name, err)
		}
	}
	return len(left), nil
}

func (t *trial) missed(f figure, err error) error {
	t.results.add(t.name+unfinished, f, 1)
	return fmt.Errorf("%s: %w", f, err)
}

func (t *trial) startJob(size int, measured bool) error {
	l := t.launcher
	if err := l.start(size); err != nil {
		return err
	}
	first, err := t.awaitWorld(time.Time{}, size)
	if _, isFloor := l.(*floor); err != nil || isFloor || !measured {
		return err
	}
	began, err := l.began()
	if err != nil {
		return err
	}
	t.note(coldStart, first.formed.Sub(began))
	w, err := t.awaitRest(size)
	if err != nil {
		return err
	}
	return t.measureFootprint(parentOf(l.victim(w)))
}

// provoke causes an event once awaitCalm has a world, and returns that and the one that follows.
func (t *trial) provoke(e event, awaitCalm func(size int) (*world, error)) (old, next *world, err error) {
	if old, err = awaitCalm(e.before); err != nil {
		return nil, nil, err
	}
	if err := e.cause(t.launcher, old); err != nil {
		return nil, nil, err
	}
	next, err = t.awaitWorld(old.formed, e.after)
	return old, next, err
}

func (t *trial) measure(e event) error {
	old, next, err := t.provoke(e, t.awaitRest)
	if err != nil {
		return err
	}
	from := t.killedAt
	if e.name == scaleUp {
		from = old.lastStep
	}
	if f, isFloor := t.launcher.(*floor); isFloor {
		t.results.add(t.name+withStop, e.name, next.formed.Sub(from).Seconds())
		from = f.released
	}
	t.note(e.name, next.formed.Sub(from))
	if !next.began.IsZero() {
		t.results.add(t.name+inLauncher, e.name, next.began.Sub(from).Seconds())
		t.results.add(t.name+inImports, e.name, next.imports.Seconds())
		t.results.add(t.name+inSetUp, e.name, (next.formed.Sub(next.began) - next.imports).Seconds())
	}
	return nil
}

func (t *trial) note(event figure, took time.Duration) {
	progress("  %s: %s", event, took.Round(time.Millisecond))
	t.results.add(t.name, event, took.Seconds())
}

func (t *trial) awaitWorld(since time.Time, size int) (w *world, err error) {
	err = until(t.ctx, t.timeout, fmt.Sprintf("world of %d", size), func() bool {
		t.launcher.tend()
		w = t.steps.firstAfter(since, size)
		return w != nil
	})
	return w, err
}

// awaitRest returns a world of the given size that is training undisturbed.
func (t *trial) awaitRest(size int) (w *world, err error) {
	err = until(t.ctx, t.timeout, "steady training", func() bool {
		t.launcher.tend()
		w = t.steps.latest()
		return w.size == size && time.Since(w.formed) > t.rest && time.Since(w.lastStep) < t.stepGap && t.launcher.ready()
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
