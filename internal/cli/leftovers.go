package cli

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"nomad-driver-elastic/internal/cli/launch"
	"nomad-driver-elastic/internal/cli/outputs"
	"nomad-driver-elastic/internal/cli/project"
	"nomad-driver-elastic/internal/cli/remote"
)

// lookTime bounds the search for files that nobody has asked for.
const lookTime = 10 * time.Second

// windUp follows the end of an attached job: it brings its outputs, names the files that would be
// lost, and removes its secrets.
func (a *attachment) windUp(ctx context.Context, facts *remote.Facts) error {
	if err := launch.DeleteSecrets(ctx, a.cluster, facts.Job); err != nil {
		a.errs.say("Warning: %v", err)
	}
	finder, err := finderOf(a.cluster, facts)
	if err == nil {
		err = fetch(ctx, finder, a.job.Outputs, a.errs)
		a.tellOfLeftovers(ctx, finder)
	}
	if err != nil && len(a.job.Outputs) > 0 {
		return fmt.Errorf("--output: %w; `elastic fetch %s PATH` tries again", err, a.id.Job)
	}
	return nil
}

func (a *attachment) tellOfLeftovers(ctx context.Context, finder *outputs.Finder) {
	ctx, cancel := context.WithTimeout(ctx, lookTime)
	defer cancel()
	files, _ := finder.Find(ctx, ".", func(inside string) bool { // the logs have told of allocations that cannot be read
		name := path.Base(inside)
		return strings.HasPrefix(name, ".") || name == "__pycache__" || slices.Contains(a.job.Outputs, inside)
	})
	var paths []string
	var size int64
	for _, file := range files {
		if sent, found := a.job.Project.Has(file.Path); (!found || sent.Size != file.Size) && !slices.Contains(a.job.Outputs, ".") {
			paths, size = append(paths, file.Path), size+file.Size
		}
	}
	if len(paths) > 0 {
		a.errs.say("Warning: the workers left %s on the clients: %s. Nomad will delete that. Until then `elastic fetch %s PATH` "+
			"brings it here, as --output PATH does at the end of a run.", humanize.IBytes(uint64(size)), project.Outline(paths), a.id.Job)
	}
}
