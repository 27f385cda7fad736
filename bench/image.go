package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/prometheus/procfs"

	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/testimage"
)

const (
	startSamples, restartSamples = 5, 10
	// noProcess is above any pid. 0 and below would name groups of processes.
	noProcess = 1 << 30
)

// imageBench is a bench of its own, as only a client that is root can mount an image.
type imageBench struct {
	bench
	reference string
	// volumes are the host's directories that a task needs, by name.
	volumes map[string]string
}

// measureImage runs the same job outside an image and in one, on one client.
func measureImage(ctx context.Context, b *bench) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("this case needs root")
	}
	dir, err := os.MkdirTemp(b.dir, "image")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	i := &imageBench{bench: *b, volumes: map[string]string{"work": dir, "scripts": filepath.Dir(b.script(""))}}
	i.dir = dir
	image, _, err := testimage.Python(ctx, b.python("torch"), dir)
	if err := errors.Join(err, os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	registry, err := testimage.StartRegistry(dir, "")
	if err != nil {
		return err
	}
	defer registry.Close()
	if i.reference, err = registry.Push(ctx, "torch:cpu", image); err != nil {
		return err
	}
	options := devcluster.Options{Tools: b.cluster.Tools, Root: true}
	for name, path := range i.volumes {
		options.Client.Config += fmt.Sprintf("client {\nhost_volume %q { path = %q }\n}\n", name, path)
	}
	if i.cluster, err = devcluster.Start(ctx, options); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, i.cluster.Close()) }()

	// The first start pulls the image.
	err = i.measureStart(ctx, imageCase+inImage, firstPull)
	for range startSamples {
		err = errors.Join(err, i.measureStart(ctx, imageCase+outsideImage, taskStart), i.measureStart(ctx, imageCase+inImage, taskStart))
	}
	return errors.Join(err, i.measureRestarts(ctx))
}

func (i *imageBench) newJob(ctx context.Context, name string) (*elastic, error) {
	t, err := newTrial(ctx, &i.bench, name, "torch")
	if err != nil {
		return nil, err
	}
	e := newElastic(t, t.args...)
	t.launcher, e.job.TaskGroups[0].Volumes = e, map[string]*nomad.VolumeRequest{}
	for name, path := range i.volumes {
		e.job.TaskGroups[0].Volumes[name] = &nomad.VolumeRequest{Name: name, Type: "host", Source: name}
		e.task().VolumeMounts = append(e.task().VolumeMounts, &nomad.VolumeMount{Volume: &name, Destination: &path})
	}
	if name == imageCase+inImage {
		e.task().Config["image"] = i.reference
	}
	path := t.env()["STEP_LOG"]
	if t.steps, err = createStepLog(path); err != nil {
		return nil, err
	}
	t.steps.ownPid = i.ownPid
	return e, os.Chmod(path, 0o666)
}

// ownPid finds a process that the client's pid namespace knows by another number.
func (i *imageBench) ownPid(inner int) int {
	for _, found := range i.cluster.Processes() {
		if process, err := procfs.NewProc(found.Pid); err == nil {
			if status, _ := process.NewStatus(); len(status.NSpids) > 1 && int(status.NSpids[len(status.NSpids)-1]) == inner {
				return found.Pid
			}
		}
	}
	return noProcess
}

// measureStart runs from Nomad's set-up of the tasks to the first line of the last worker.
func (i *imageBench) measureStart(ctx context.Context, name string, f figure) (err error) {
	e, err := i.newJob(ctx, name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.close(), e.steps.file.Close()) }()
	e.task().Config["args"] = []string{"-c", `import os, time; e = os.environ
open(e["STEP_LOG"], "a").write(f"1 {e['WORLD_SIZE']} {e['RANK']} 1 {time.time_ns()}\n")`}
	if err := e.start(fullSize); err != nil {
		return err
	}
	first, err := e.awaitWorld(time.Time{}, fullSize)
	if err != nil {
		return err
	}
	began, err := e.began()
	if err == nil {
		e.note(f, first.formed.Sub(began))
	}
	return err
}

// measureRestarts has the two jobs take turns, so that drift in the machine's speed reaches both.
// The other one is frozen meanwhile.
func (i *imageBench) measureRestarts(ctx context.Context) (err error) {
	var jobs []*elastic
	defer func() {
		for _, e := range jobs {
			e.signalWorkers(syscall.SIGCONT)
			_, _, stopErr := i.cluster.Nomad.Jobs().Deregister(e.id, true, nil)
			err = errors.Join(err, stopErr, e.steps.file.Close())
		}
	}()
	for _, name := range []string{imageCase + outsideImage, imageCase + inImage} {
		e, err := i.newJob(ctx, name)
		if err != nil {
			return err
		}
		// An earlier failure would cost a back-off.
		jobs, e.warm, e.rest = append(jobs, e), true, rendezvous.QuickTime
		e.task().Config["preload"], e.task().Config["max_restarts"], e.task().Config["ban_after"] = []string{e.preload}, restartSamples, 0
		if err := e.start(fullSize); err != nil {
			return err
		}
		if _, err := e.awaitWorld(time.Time{}, fullSize); err != nil {
			return err
		}
	}
	for turn := 0; turn < 2*restartSamples && err == nil; turn++ {
		e, other := jobs[turn%2], jobs[1-turn%2]
		if err := until(ctx, other.timeout, "warm interpreters", other.ready); err != nil {
			return err
		}
		other.signalWorkers(syscall.SIGSTOP)
		e.signalWorkers(syscall.SIGCONT)
		err = errors.Join(pause(ctx, time.Second), e.measure(events[0]))
	}
	return err
}

func (e *elastic) signalWorkers(signal syscall.Signal) {
	if w := e.steps.latest(); w != nil {
		for _, pid := range w.pids {
			_ = syscall.Kill(pid, signal)
		}
	}
}
