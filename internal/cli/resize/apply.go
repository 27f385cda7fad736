package resize

import (
	"context"
	"errors"
	"fmt"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cli/report"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/run"
)

// Apply writes the np key and then the count, since a range holds while the count is inside it.
// If Nomad refuses the count, it puts the key back. Ctrl-C does not leave it half done.
func (p Plan) Apply(ctx context.Context, cluster *remote.Cluster, id store.JobID) error {
	ctx = context.WithoutCancel(ctx)
	if p.From == p.To {
		return p.setNP(ctx, cluster, id, p.NP)
	}
	if err := p.checkScalable(ctx, cluster, id); err != nil {
		return err
	}
	if err := p.setNP(ctx, cluster, id, p.NP); err != nil {
		return err
	}
	err := p.setCount(ctx, cluster, id, &p.To)
	if err == nil || p.Role.Key == "" {
		return err
	}
	if undoErr := p.setNP(ctx, cluster, id, p.Role.NP); undoErr != nil {
		return fmt.Errorf("%w; np is left at %s, as putting it back to %s failed: %w", err, p.NP, p.Role.NP, undoErr)
	}
	return fmt.Errorf("%w; np is back at %s", err, p.Role.NP)
}

// checkScalable looks for the usual refusals first, since changing np and back may restart the workers.
func (p Plan) checkScalable(ctx context.Context, cluster *remote.Cluster, id store.JobID) error {
	request, cancel := context.WithTimeout(ctx, remote.RequestTime)
	defer cancel()
	deployment, _, err := cluster.Nomad.Jobs().LatestDeployment(id.Job, remote.Query(request, id.Namespace))
	if err != nil {
		return remote.NomadError(err, id.Namespace, "read-job")
	}
	if deployment != nil && (deployment.Status == nomad.DeploymentStatusRunning || deployment.Status == nomad.DeploymentStatusPaused) {
		return errors.New("the job is in a deployment, during which Nomad does not scale it; wait, or give the job update { max_parallel = 0 }")
	}
	// Without a count, this only adds a line to the job's scaling events.
	return p.setCount(ctx, cluster, id, nil)
}

func (p Plan) setCount(ctx context.Context, cluster *remote.Cluster, id store.JobID, count *int) error {
	ctx, cancel := context.WithTimeout(ctx, remote.RequestTime)
	defer cancel()
	message := "elastic scale to np = " + p.NP.String()
	_, _, err := cluster.Nomad.Jobs().Scale(id.Job, p.Group, count, message, false, nil, remote.Write(ctx, id.Namespace))
	return remote.NomadError(err, id.Namespace, "scale-job")
}

func (p Plan) setNP(ctx context.Context, cluster *remote.Cluster, id store.JobID, np run.NP) error {
	if p.Role.Key == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, remote.RequestTime)
	defer cancel()
	return cluster.ConsulError(cluster.Keys(id).SetNP(ctx, p.Role.Key, np), "write")
}

// KeyPlan changes np alone, going by Consul alone, as Paddle's command does.
func KeyPlan(facts *remote.Facts, status report.Job, request Request) (Plan, error) {
	if status.State != report.Training && status.State != report.Waiting {
		return Plan{}, fmt.Errorf("the job is not running (%s): %s", status.State, status.Reason)
	}
	role, err := pickRole(rolesOf(facts.Run(), nil), request.Role)
	if err != nil {
		return Plan{}, err
	}
	if err := request.NP.CheckStep(role.Step); err != nil {
		return Plan{}, fmt.Errorf("np = %q: %w", request.NP, err)
	}
	plan := Plan{Role: role, NP: request.NP}
	for _, r := range status.Roles {
		if r.Name == role.Name {
			plan.Total = r.Count
		}
	}
	return plan, nil
}
