package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/testkit/chaos/check"
)

// tolerance is the largest difference in a weight that counts as rounding.
const tolerance = 1e-9

// finish lets the script end, and checks that every member succeeds and leaves nothing.
func (r *rig) finish(ctx context.Context) error {
	if err := os.WriteFile(r.shared("FINISH"), nil, 0o644); err != nil {
		return err
	}
	if err := await(ctx, "every allocation to succeed", func() error { return r.succeeded(ctx) }); err != nil {
		return fmt.Errorf("guarantee 7: %w", err)
	}
	if err := await(ctx, "all that the job had to go", r.nothingLeft); err != nil {
		return fmt.Errorf("guarantee 10: %w", err)
	}
	return nil
}

func (r *rig) succeeded(ctx context.Context) error {
	snapshot, _, err := r.keys.ReadRun(ctx, 0)
	if err != nil {
		return err
	}
	if snapshot.Run.Phase != run.Succeeded {
		return errors.New(describe(snapshot.Run))
	}
	allocs, _, err := r.nomad.Jobs().Allocations(jobID, false, nil)
	for _, alloc := range allocs {
		if alloc.DesiredStatus == nomad.AllocDesiredStatusRun && alloc.ClientStatus != nomad.AllocClientStatusComplete {
			return fmt.Errorf("%s on %s is %s", alloc.Name, alloc.NodeName, alloc.ClientStatus)
		}
	}
	return err
}

func (r *rig) nothingLeft() error {
	for _, h := range r.hosts {
		if left := h.find(func(p devcluster.Process) bool { return p.AgentOf() != "" || slices.Contains(p.Argv, python) }); len(left) > 0 {
			return fmt.Errorf("%s still runs %v", h.name, left)
		}
	}
	sessions, _, err := r.consul.Session().List(nil)
	if err != nil || len(sessions) > 0 {
		return errors.Join(err, fmt.Errorf("%d sessions are left", len(sessions)))
	}
	instances, _, err := r.consul.Catalog().Service(r.keys.ID().Service(), "", nil)
	if len(instances) > 0 {
		return fmt.Errorf("%d service instances are left, one on %s", len(instances), instances[0].Node)
	}
	return err
}

func (r *rig) checkJournals(finished bool) error {
	workers, err := check.ReadJournals(r.shared("journals"))
	if err != nil {
		return err
	}
	history := check.History{Workers: workers, Rounds: r.rounds, MinMembers: minMembers, MaxMembers: maxMembers, Finished: finished}
	fmt.Println(history.Summary())
	return history.Check()
}

func (r *rig) compareModel(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, python, r.shared("reference.py"), r.shared("result/weights.pt"))
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("the undisturbed run: %w", err)
	}
	var distance struct {
		Steps                int
		Undisturbed, Control float64
	}
	if err := json.Unmarshal(output, &distance); err != nil {
		return fmt.Errorf("the undisturbed run printed %q: %w", output, err)
	}
	fmt.Printf("After %d steps the weights are within %.1e of an undisturbed run's, and %.1e from those of a run that missed one batch\n",
		distance.Steps, distance.Undisturbed, distance.Control)
	if distance.Undisturbed > tolerance {
		return fmt.Errorf("the final model differs by more than %.0e", tolerance)
	}
	if distance.Control <= tolerance {
		return errors.New("the comparison proves nothing: it would not notice a missed batch")
	}
	return nil
}
