// Package outputs finds the files that a job's workers have written beside their code, and brings them here.
package outputs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/cluster/nomadjob"
)

// maxDepth bounds a tree that a job could make without end.
const maxDepth = 64

// File is a regular file in an allocation.
type File struct {
	// Path is relative to the workers' directory.
	Path     string
	Size     int64
	modified time.Time
	place    place
}

// place is the workers' directory in one allocation.
type place struct{ alloc, node, dir string }

// Finder reads through Nomad's servers, as the clients may be out of the user's reach.
type Finder struct {
	nomad     *nomad.Client
	namespace string
	places    []place
}

// NewFinder looks in the allocations that a job has had since a time.
func NewFinder(api *nomad.Client, facts *remote.Facts, since time.Time) (*Finder, error) {
	if facts.Job == nil {
		return nil, cmp.Or(facts.NomadErr, errors.New("Nomad no longer has the job, nor its files")) //nolint:staticcheck // a name
	}
	f := &Finder{nomad: api, namespace: facts.ID.Namespace}
	for _, slot := range nomadjob.Slots(facts.Job) {
		tasks := facts.Job.LookupTaskGroup(slot.Group).Tasks
		workDir, _ := tasks[slices.IndexFunc(tasks, func(task *nomad.Task) bool { return task.Name == slot.Task })].Config["work_dir"].(string)
		if path.IsAbs(workDir) || strings.Contains(workDir, "${") {
			return nil, fmt.Errorf("work_dir = %q is not a plain path in the task's directory; try `nomad alloc fs`", workDir)
		}
		for _, alloc := range facts.Allocs {
			task := alloc.TaskStates[slot.Task]
			if alloc.TaskGroup == slot.Group && task != nil && !task.StartedAt.IsZero() && (task.FinishedAt.IsZero() || !task.FinishedAt.Before(since)) {
				f.places = append(f.places, place{alloc.ID, alloc.NodeName, path.Join(slot.Task, workDir)})
			}
		}
	}
	return f, nil
}

// Find lists a file, or those below a directory. Of a path that several allocations have, it takes the
// newest. It returns what it could find beside the errors of the allocations that could not be read.
func (f *Finder) Find(ctx context.Context, below string, skip func(path string) bool) ([]File, error) {
	var mu sync.Mutex
	newest, errs := map[string]File{}, make([]error, len(f.places))
	var group errgroup.Group
	group.SetLimit(remote.Parallel)
	for i, p := range f.places {
		group.Go(func() error {
			err := f.walk(ctx, p, below, skip, func(file File) {
				mu.Lock()
				defer mu.Unlock()
				if other, found := newest[file.Path]; !found || file.modified.After(other.modified) {
					newest[file.Path] = file
				}
			})
			if err != nil {
				errs[i] = fmt.Errorf("the files of allocation %.8s on %s cannot be read: %w", p.alloc, p.node, remote.NomadError(err, f.namespace, "read-fs"))
			}
			return nil
		})
	}
	_ = group.Wait()
	return slices.SortedFunc(maps.Values(newest), func(a, b File) int { return strings.Compare(a.Path, b.Path) }), errors.Join(errs...)
}

func (f *Finder) query(ctx context.Context, p place, inside string) *nomad.QueryOptions {
	options := remote.Query(ctx, f.namespace)
	options.Params = map[string]string{"path": path.Join(p.dir, inside)}
	return options
}

func (f *Finder) ask(ctx context.Context, route string, p place, inside string, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, remote.RequestTime)
	defer cancel()
	_, err := f.nomad.Raw().Query("/v1/client/fs/"+route+"/"+p.alloc, answer, f.query(ctx, p, inside))
	return err
}

func (f *Finder) walk(ctx context.Context, p place, top string, skip func(string) bool, found func(File)) error {
	var visit func(inside string, info *nomad.AllocFileInfo) error
	visit = func(inside string, info *nomad.AllocFileInfo) error {
		if strings.HasPrefix(info.FileMode, "-") {
			found(File{inside, info.Size, info.ModTime, p})
		}
		if !info.IsDir || strings.Count(inside, "/") > maxDepth {
			return nil
		}
		var entries []*nomad.AllocFileInfo
		if err := f.ask(ctx, "ls", p, inside, &entries); err != nil {
			return err
		}
		for _, entry := range entries {
			if next := path.Join(inside, entry.Name); !skip(next) {
				if err := visit(next, entry); err != nil {
					return err
				}
			}
		}
		return nil
	}
	var info nomad.AllocFileInfo
	if err := f.ask(ctx, "stat", p, top, &info); client.KindOf(err) == client.NoFile {
		return nil
	} else if err != nil {
		return err
	}
	return visit(top, &info)
}

// Fetch writes a file at its own path below a directory. What was there stays until all has arrived.
func (f *Finder) Fetch(ctx context.Context, file File, into *os.Root, progress io.Writer) error {
	body, err := f.nomad.Raw().Response("/v1/client/fs/cat/"+file.place.alloc, f.query(ctx, file.place, file.Path))
	if err != nil {
		return remote.NomadError(err, f.namespace, "read-fs")
	}
	defer func() { _ = body.Close() }()
	if err := into.MkdirAll(path.Dir(file.Path), 0o777); err != nil {
		return err
	}
	partial := path.Join(path.Dir(file.Path), fmt.Sprintf(".elastic-%d.part", os.Getpid()))
	local, err := into.Create(partial)
	if err != nil {
		return err
	}
	defer func() { _ = into.Remove(partial) }()
	size, err := io.Copy(io.MultiWriter(local, progress), body)
	if err == nil && size < file.Size {
		err = fmt.Errorf("only %d of its %d bytes arrived", size, file.Size)
	}
	if err := errors.Join(err, local.Close()); err != nil {
		return err
	}
	return into.Rename(partial, file.Path)
}
