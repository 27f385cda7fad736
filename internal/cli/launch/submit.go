package launch

import (
	"context"
	"fmt"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/client"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/store"
)

// submittedKey marks a job as this command's. Its value makes Nomad run an unchanged job again.
const submittedKey = "elastic_run_submitted"

// Submit registers the job. It replaces only an ended job that this command made.
func (j *Job) Submit(ctx context.Context, cluster *remote.Cluster) error {
	index, err := j.indexToReplace(ctx, cluster)
	if err != nil {
		return err
	}
	source := j.HCL()
	// Once the request is sent, Ctrl-C must not hide whether the job exists.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*remote.RequestTime)
	defer cancel()
	var job nomad.Job
	write := remote.Write(ctx, j.Namespace)
	_, err = cluster.Nomad.Raw().Write("/v1/jobs/parse", &nomad.JobsParseRequest{JobHCL: source}, &job, write)
	if err == nil && len(j.secrets) > 0 {
		job.SetMeta(secretsKey, "true")
		if err := j.putSecrets(ctx, cluster); err != nil {
			return err
		}
	}
	if err == nil {
		job.SetMeta(submittedKey, time.Now().UTC().Format(time.RFC3339Nano))
		options := &nomad.RegisterOptions{EnforceIndex: true, ModifyIndex: index}
		_, _, err = cluster.Nomad.Jobs().RegisterOpts(&job, options, write)
		// After any other error a job may exist that needs them.
		if kind := client.KindOf(err); kind == client.Denied || kind == client.Invalid {
			_ = DeleteSecrets(ctx, cluster, &job)
		}
	}
	if client.KindOf(err) == client.Conflict {
		return fmt.Errorf("job %q changed meanwhile, and was not replaced; try again, or give another --name", j.Name)
	}
	return remote.NomadError(err, j.Namespace, "submit-job")
}

// indexToReplace returns the modify index of the job that has the name, or 0 if none has.
func (j *Job) indexToReplace(ctx context.Context, cluster *remote.Cluster) (uint64, error) {
	id := store.JobID{Namespace: j.Namespace, Job: j.Name}
	// Without Consul the job could be started, but not followed.
	keys, err := cluster.Snapshot(ctx, id)
	if err != nil {
		return 0, err
	}
	existing, err := cluster.Job(ctx, id)
	if client.KindOf(err) == client.NotFound {
		// A proxy may have replaced Nomad's reply. With index 0, Nomad itself refuses if the job exists.
		return 0, nil
	}
	if existing == nil {
		return 0, err
	}
	stage, err := cluster.Stage(ctx, id, existing, keys)
	switch {
	case err != nil:
		return 0, err
	case stage == nomadjob.Yielded:
		return 0, fmt.Errorf("job %q has only yielded to another, and will return; "+
			"stop it, or give another --name", j.Name)
	case stage == nomadjob.Leaving:
		return 0, fmt.Errorf("job %q still has live members; wait for them to leave, or give another --name", j.Name)
	case !stage.Ended():
		return 0, fmt.Errorf("job %q is already %s; stop it, or give another --name", j.Name, *existing.Status)
	case existing.Meta[submittedKey] == "":
		return 0, fmt.Errorf("job %q exists and came from a jobspec; give another --name", j.Name)
	}
	return *existing.JobModifyIndex, nil
}
