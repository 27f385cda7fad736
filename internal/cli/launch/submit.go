package launch

import (
	"context"
	"fmt"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/store"
)

// submittedKey marks a job as this command's. Its value makes Nomad run an unchanged job again.
const submittedKey = "elastic_run_submitted"

// Submit registers the job. It replaces only an ended job that this command made.
func (j *Job) Submit(ctx context.Context, cluster *remote.Cluster) error {
	id := store.JobID{Namespace: j.Namespace, Job: j.Name}
	// Without Consul the job could be started, but not followed.
	keys, err := cluster.Snapshot(ctx, id)
	if err != nil {
		return err
	}
	existing, err := cluster.Job(ctx, id)
	options := &nomad.RegisterOptions{EnforceIndex: true}
	switch {
	case err != nil:
		return err
	case existing == nil:
	case !remote.Dead(existing), store.Alive(keys):
		return fmt.Errorf("job %q is already %s; stop it, or give another --name", j.Name, *existing.Status)
	case existing.Meta[submittedKey] == "":
		return fmt.Errorf("job %q exists and came from a jobspec; give another --name", j.Name)
	default:
		options.ModifyIndex = *existing.JobModifyIndex
	}
	source, err := j.HCL()
	if err != nil {
		return err
	}
	// Once the request is sent, Ctrl-C must not hide whether the job exists.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*remote.RequestTime)
	defer cancel()
	var job nomad.Job
	if _, err = cluster.Nomad.Raw().Write("/v1/jobs/parse", &nomad.JobsParseRequest{JobHCL: source}, &job, remote.Write(ctx, j.Namespace)); err == nil {
		job.SetMeta(submittedKey, time.Now().UTC().Format(time.RFC3339Nano))
		_, _, err = cluster.Nomad.Jobs().RegisterOpts(&job, options, remote.Write(ctx, j.Namespace))
	}
	return remote.NomadError(err, j.Namespace, "submit-job")
}
