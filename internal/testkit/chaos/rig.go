package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/toolchain"
	"nomad-driver-elastic/internal/testkit/chaos/check"
)

const (
	hostCount, consulServerCount = 3, 3
	// These repeat job.nomad.hcl.
	jobID                  = "chaos"
	minMembers, maxMembers = 2, 3
	// torchEnv is where workers, which run as nobody, find the environment, wherever the clone is.
	torchEnv = "/run/torch"
	python   = torchEnv + "/bin/python"
)

// rig is the cluster, the job, and the record of what was done to them.
type rig struct {
	tools  toolchain.Tools
	random *rand.Rand
	dir    string
	// control runs the Nomad server and the Consul agent that this program talks to. It is never disturbed.
	control              *host
	consulServers, hosts []*host
	nomad                *nomad.Client
	consul               *consul.Client
	keys                 *store.Job

	// count is the group's count, and npMax the upper bound in the np key.
	count, npMax int
	rounds       []check.Round
	runID        string
}

func (r *rig) all() []*host { return slices.Concat([]*host{r.control}, r.consulServers, r.hosts) }

// shared is a path in the directory that stands in for shared storage.
func (r *rig) shared(name string) string { return filepath.Join(r.dir, "shared", name) }

// durableStep returns the step of the newest whole copy in state.dir, or 0.
func (r *rig) durableStep() (step int) {
	manifests, _ := filepath.Glob(r.shared("state/*/step-*/piece-0.json"))
	if len(manifests) > 0 {
		_, _ = fmt.Sscanf(filepath.Base(filepath.Dir(slices.Max(manifests))), "step-%d", &step)
	}
	return step
}

func (r *rig) start(ctx context.Context) (err error) {
	r.control = &host{name: "control", address: bridgeAddress, rig: r}
	for i := range consulServerCount {
		r.consulServers = append(r.consulServers, &host{name: fmt.Sprint("consul-", i), address: fmt.Sprint(subnet, 10+i), rig: r})
	}
	for i := range hostCount {
		r.hosts = append(r.hosts, &host{name: fmt.Sprint("host-", i), address: fmt.Sprint(subnet, 20+i), rig: r})
	}
	if r.nomad, err = nomad.NewClient(&nomad.Config{Address: fmt.Sprintf("http://%s:%d", bridgeAddress, nomadHTTP)}); err != nil {
		return err
	}
	if r.consul, err = consul.NewClient(&consul.Config{Address: consulAPI, Scheme: "http"}); err != nil {
		return err
	}
	r.keys = store.Open(r.consul, store.DefaultPrefix, store.JobID{Namespace: nomad.DefaultNamespace, Job: jobID})
	for _, step := range []func() error{makeBridge, r.makeFiles, func() error { return r.boot(ctx) }, r.submit} {
		if err := step(); err != nil {
			return err
		}
	}
	return r.awaitRecovery(ctx, time.Now())
}

func (r *rig) makeFiles() (err error) {
	if r.dir, err = devcluster.TempDir(); err != nil {
		return err
	}
	root := toolchain.Checkout()
	errs := []error{
		devcluster.InstallPlugins(r.tools.Plugins, filepath.Join(r.dir, "plugins")),
		os.Mkdir(torchEnv, 0o755),
		unix.Mount(filepath.Join(root, ".tools/python/torch"), torchEnv, "", unix.MS_BIND, ""),
	}
	for _, dir := range []string{"", "journals", "state", "traps", "result"} {
		errs = append(errs, os.Mkdir(r.shared(dir), 0o777), os.Chmod(r.shared(dir), 0o777))
	}
	for _, script := range []string{"training.py", "worker.py", "reference.py"} {
		errs = append(errs, devcluster.InstallProgram(filepath.Join(root, "internal/testkit/chaos", script), r.shared("")))
	}
	return errors.Join(errs...)
}

func (r *rig) boot(ctx context.Context) error {
	for _, h := range r.all() {
		if h != r.control {
			if err := h.plugIn(); err != nil {
				return err
			}
		}
		if err := h.powerOn(); err != nil {
			return err
		}
	}
	if err := r.control.startNomad(); err != nil {
		return err
	}
	if err := r.control.nomad.Await(ctx, "The Nomad server", func() error { return devcluster.ServerReady(r.nomad) }); err != nil {
		return err
	}
	for _, h := range r.hosts {
		if err := errors.Join(h.awaitConsul(ctx), h.startNomad()); err != nil {
			return err
		}
	}
	for _, h := range r.hosts {
		if err := h.nomad.Await(ctx, "Nomad on "+h.name, h.ready); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) submit() error {
	job, err := devcluster.ParseJob(r.tools.Nomad, "internal/testkit/chaos/job.nomad.hcl", toolchain.Checkout(), "python="+python, "dir="+r.shared(""))
	if err != nil {
		return err
	}
	r.count, r.npMax = *job.TaskGroups[0].Count, maxMembers
	_, _, err = r.nomad.Jobs().Register(job, nil)
	return err
}

func (r *rig) close() error {
	var errs []error
	for _, h := range r.all() {
		if h.machine != nil {
			errs = append(errs, h.machine.Close())
		}
	}
	if left := devcluster.Descendants(os.Getpid()); len(left) > 0 {
		errs = append(errs, fmt.Errorf("the rig left %v", left))
	}
	return errors.Join(errs...)
}
