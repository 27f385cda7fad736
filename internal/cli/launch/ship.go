package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/google/go-containerregistry/pkg/name"

	"nomad-driver-elastic/internal/base/registry"
	"nomad-driver-elastic/internal/cli/project"
	"nomad-driver-elastic/internal/core/jobspec"
)

const (
	// maxInJob bounds the archive, since Nomad keeps a copy in each version of the job.
	maxInJob = 1 << 20
	// A few small files go as they are, which keeps the jobspec readable.
	maxPlainFiles, maxPlainBytes = 16, 128 << 10
	archivePath                  = "project.tar.gz"
)

// pack puts the project into the job if it fits. If not, Upload has to follow.
func (o *Options) pack(job *Job) (err error) {
	files := job.Project.Files
	// Nomad makes directories that the task cannot write to.
	needsArchive := func(file project.File) bool {
		return file.Link != "" || strings.Contains(file.Path, "/") || strings.Contains(file.Path, "${") || !survivesHCL(file.Path)
	}
	if len(files) <= maxPlainFiles && job.Project.Size <= maxPlainBytes && !slices.ContainsFunc(files, needsArchive) {
		for _, file := range files {
			data, err := os.ReadFile(file.Source)
			if err != nil {
				return err
			}
			job.templates = append(job.templates, template{shippedDir + "/" + file.Path, data, file.Executable})
		}
		return nil
	}
	limit := maxInJob
	if job.Project.Size <= maxInJob {
		// Compressing can add a little.
		limit *= 2
	}
	archive, err := job.Project.Archive(limit)
	switch {
	case err == nil:
		job.Config.Project, job.templates = archivePath, append(job.templates, template{path: archivePath, data: archive})
		return nil
	case !errors.Is(err, project.ErrTooLarge):
		return err
	case o.registry == "":
		return fmt.Errorf("the project has %s, and even compressed that is over the %s that fit in a job. %s "+
			"Name what is not needed in .gitignore, keep data on a --volume, or give --registry (or ELASTIC_REGISTRY) a repository to send it to",
			humanize.IBytes(uint64(job.Project.Size)), humanize.IBytes(maxInJob), job.Project.Largest())
	}
	repository, err := name.NewRepository(strings.TrimRight(strings.TrimPrefix(o.registry, jobspec.RegistryScheme), "/"), name.StrictValidation)
	if err != nil {
		return fmt.Errorf("--registry %q: want a repository with its host and without a tag, such as registry.example.com/team/projects", o.registry)
	}
	job.repository = &repository
	return nil
}

// Upload sends a project that does not fit in the job to the registry. It returns a sentence that says what
// goes to the clients, or "" if nothing does.
func (j *Job) Upload(ctx context.Context, progress project.Progress) (string, error) {
	where := "in the job"
	if j.repository != nil {
		reference, sent, err := j.Project.Push(ctx, *j.repository, progress)
		if errors.Is(err, registry.ErrRefused) {
			err = fmt.Errorf("%w; run `docker login %s`", err, j.repository.RegistryStr())
		}
		if err != nil {
			return "", fmt.Errorf("--registry %s: %w", j.repository, err)
		}
		j.Config.Project, where = jobspec.RegistryScheme+reference, "to "+j.repository.Name()
		if !sent {
			where = "by way of " + j.repository.Name() + ", which has them already"
		}
	}
	var paths []string
	for _, file := range j.Project.Files {
		paths = append(paths, file.Path)
	}
	if len(paths) == 0 {
		return "", nil
	}
	text := fmt.Sprintf("Sent %s %s: %s.", humanize.IBytes(uint64(j.Project.Size)), where, project.Outline(paths))
	if ignored := slices.DeleteFunc(slices.Clone(j.Project.Ignored), func(path string) bool { _, sent := j.Project.Has(path); return sent }); len(ignored) > 0 {
		text += " Left out, as git ignores them: " + project.Outline(ignored) + "."
	}
	return text, nil
}
