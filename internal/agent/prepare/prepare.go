// Package prepare gets a task what it needs before its member can be ready: an image, a project's
// files and Python packages.
package prepare

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"

	"nomad-driver-elastic/internal/agent/api"
	"nomad-driver-elastic/internal/core/framework"
	"nomad-driver-elastic/internal/host/cache"
	"nomad-driver-elastic/internal/host/sandbox"
)

// Run is how a preparation reaches the member's run.
type Run interface {
	// Pin returns the value that the whole run uses for a key. It calls resolve only if there is none yet.
	Pin(ctx context.Context, key string, resolve func() (string, error)) (string, error)
	// Progress says what is being done, and how far that has got.
	Progress(step, detail string)
	// Notify adds a task event.
	Notify(event string)
}

// Preparation is that of one task. What it takes from the cache stays there until this process ends.
type Preparation struct {
	spec    *api.Spec
	sandbox *sandbox.Sandbox
	run     Run
	// stderr is the task's.
	stderr *os.File

	holder cache.Holder
	held   []cache.Entry
	// task is the spec's, as the steps so far have changed it.
	task framework.Task
	// imageDigest is empty without an image.
	imageDigest string
}

// New changes nothing.
func New(spec *api.Spec, box *sandbox.Sandbox, stderr *os.File, run Run) *Preparation {
	p := &Preparation{spec: spec, sandbox: box, run: run, stderr: stderr, task: spec.Task}
	p.task.Env = maps.Clone(p.task.Env)
	return p
}

// Do returns the task as its workers are to be started.
func (p *Preparation) Do(ctx context.Context) (task framework.Task, err error) {
	config := p.task.Config
	ctx, cancel := context.WithTimeoutCause(ctx, config.PrepareTimeout,
		fmt.Errorf("it took longer than prepare_timeout = %s", config.PrepareTimeout))
	defer cancel()
	for _, step := range []struct {
		field, value string
		do           func(context.Context) error
	}{
		{"image", config.Image, p.enterImage},
		{"project", config.Project, p.unpackProject},
		{"requirements", config.Requirements, p.installPackages},
	} {
		if step.value == "" {
			continue
		}
		if err := step.do(ctx); err != nil {
			if ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			return task, fmt.Errorf("%s %q: %w", step.field, step.value, err)
		}
	}
	return p.task, nil
}

func (p *Preparation) openCache() (err error) {
	if p.holder.File == nil {
		if p.holder, err = p.spec.Environment.Cache.NewHolder(); err != nil {
			return fmt.Errorf("the plugin's cache: %w", err)
		}
	}
	return nil
}

func (p *Preparation) hold(entry cache.Entry) error {
	if err := p.openCache(); err != nil {
		return err
	}
	p.held = append(p.held, entry)
	return p.holder.Hold(entry)
}

// NoteLastUse must not be called while Do runs.
func (p *Preparation) NoteLastUse() {
	for _, entry := range p.held {
		entry.Touch()
	}
}

// MakeCacheDirs makes the directory that the task's sandbox mounts for its Python environments.
func MakeCacheDirs(environment api.Environment) error {
	if environment.EnvsKind == "" {
		return nil
	}
	holder, err := environment.Cache.NewHolder()
	if err == nil {
		err = errors.Join(holder.Close(), os.MkdirAll(environment.Cache.KindDir(environment.EnvsKind), 0o755))
	}
	if err != nil {
		return fmt.Errorf("the plugin's cache: %w", err)
	}
	return nil
}

func (p *Preparation) canRun(command string) bool {
	return p.sandbox.Check(sandbox.Command{Argv: []string{command}, Env: []string{"PATH=" + p.task.Env["PATH"]}}) == nil
}
