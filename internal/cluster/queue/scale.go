package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cluster/client"
)

// yieldedTag names a version of each job that is at 0. Nomad takes such a batch job for finished,
// and its garbage collector would remove it, were it not for a tag.
const yieldedTag = "elastic-yielded"

// yield writes down a job's counts and then scales it to 0. previous is whatever is under its key.
func (a *Arbiter) yield(ctx context.Context, job, rival contender, previous Record, notify func(string)) error {
	record := Record{
		Registration: job.Registration,
		State:        Yielded,
		To:           Rival{Registration: rival.Registration},
		Groups:       slices.DeleteFunc(slices.Clone(job.counts), func(g Group) bool { return g.Count == 0 }),
		Attempt:      1,
		index:        previous.index,
	}
	if job.record != nil {
		record.Attempt += job.record.Attempt
		record.Unknown = job.record.Unknown
	}
	record.Until = time.Now().Add(a.Settings.timeAtZero(record.Attempt))
	// Even a write that seems to fail may have happened.
	a.track(job.JobID)
	if err := a.save(ctx, &record); err != nil {
		return err
	}
	_, err := a.nomad.Jobs().TagVersion(job.Job, job.version, yieldedTag, record.Describe(), writeOptions(ctx, job))
	if err != nil {
		a.Logger.Warn("nomad system gc would remove this job while it has yielded, as it could not be tagged",
			"job", job.Job, "error", err)
	}
	notify("Scaling to 0: " + record.Describe())
	var done []Group
	for _, group := range record.Groups {
		err := a.scale(ctx, &job, Group{Name: group.Name}, record.Describe())
		if refusal := refusalOf(err, job); refusal != "" {
			record.State, record.Problem = Refused, refusal
			notify("This job " + record.Describe())
			a.Logger.Warn(record.Describe(), "job", job.Job)
			return a.restore(ctx, record, job, done)
		}
		if err != nil {
			return err
		}
		done = append(done, group)
	}
	a.Logger.Info(record.Describe(), "job", job.Job)
	return nil
}

// restore gives groups their counts back, and only then saves the record in its next state.
func (a *Arbiter) restore(ctx context.Context, next Record, job contender, groups []Group) error {
	for _, group := range groups {
		err := a.scale(ctx, &job, group, fmt.Sprintf("back after yielding to job %q", next.To.Job))
		if refusal := refusalOf(err, job); refusal != "" && refusal != next.Problem {
			next.State, next.Problem = Yielded, refusal
			return errors.Join(err, a.save(ctx, &next))
		}
		if err != nil {
			return err
		}
	}
	if next.State == Returned {
		next.Problem = ""
	}
	a.removeTag(ctx, job)
	return a.save(ctx, &next)
}

// removeTag removes the tag until Nomad finds no more, as each scaling copies it to the new version.
// It also fails where tagging did, and a tag that stays only keeps the job listed.
func (a *Arbiter) removeTag(ctx context.Context, job contender) {
	for range job.version + uint64(2*len(job.counts)) + 1 {
		if _, err := a.nomad.Jobs().UntagVersion(job.Job, yieldedTag, writeOptions(ctx, job)); err != nil {
			a.Logger.Debug("no more tags to remove", "job", job.Job, "reply", err)
			return
		}
	}
}

// scale sets one count, unless the job has changed since it was read.
func (a *Arbiter) scale(ctx context.Context, job *contender, group Group, why string) error {
	reply, _, err := a.nomad.Jobs().ScaleWithRequest(job.Job, &nomad.ScalingRequest{
		Count:          new(int64(group.Count)),
		Target:         map[string]string{"Job": job.Job, "Group": group.Name},
		Message:        why,
		JobModifyIndex: job.modifyIndex,
	}, writeOptions(ctx, *job))
	if err != nil {
		return fmt.Errorf("scaling group %q of job %q to %d: %w", group.Name, job.Job, group.Count, err)
	}
	job.modifyIndex = reply.JobModifyIndex
	return nil
}

// refusalOf returns Nomad's reason if it turned a scaling down. After any other error the
// scaling may have happened.
func refusalOf(err error, job contender) string {
	switch client.KindOf(err) {
	case client.Denied:
		return fmt.Sprintf(`the driver's Nomad token needs the policy: namespace %q { capabilities = ["scale-job"] }`, job.Namespace)
	case client.Invalid:
		return client.Reason(err)
	}
	return ""
}

func writeOptions(ctx context.Context, job contender) *nomad.WriteOptions {
	return (&nomad.WriteOptions{Namespace: job.Namespace}).WithContext(ctx)
}
