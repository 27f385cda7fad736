// Command demo trains example/state on a local cluster, resizes it, kills the member that holds rank 0, and shows what each cost.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/toolchain"
)

const jobFile = "example/state/job.nomad.hcl"

func main() {
	devcluster.Init()
	preload := flag.Bool("preload", true, "import PyTorch ahead of each generation")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	if err := run(ctx, *preload); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, preload bool) (err error) {
	tools, err := toolchain.Find(ctx, os.Stderr)
	if err != nil {
		return err
	}
	d := &demo{began: time.Now(), shown: map[string]int64{}}
	d.announce("Starting Consul, a Nomad server and two Nomad clients")
	if d.cluster, err = devcluster.Start(ctx, devcluster.Options{Tools: tools, Clients: 2}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.cluster.Close()) }()
	fmt.Printf("Nomad: %s/ui   Consul: %s/ui\n", d.cluster.NomadAddr, d.cluster.ConsulAddr)

	var verdicts []string
	for _, scene := range []struct {
		title            string
		act              func() error
		workers, mayLose int
	}{
		{"nomad job run " + jobFile, func() error { return d.submit(preload) }, 2, 0},
		{"nomad job scale train 4", func() error { return d.scale(4) }, 4, 0},
		{"nomad job scale train 2", func() error { return d.scale(2) }, 2, 0},
		{"kill -9 of the member that holds rank 0", d.killMaster, 2, 1},
	} {
		d.announce(scene.title)
		before := d.progress
		if err := scene.act(); err != nil {
			return err
		}
		if err := d.follow(ctx, func() bool { return d.progress.hasTrainedSince(before, scene.workers) }); err != nil {
			return err
		}
		verdict, err := d.progress.verdict(before, scene.mayLose)
		if err != nil {
			return err
		}
		verdicts = append(verdicts, scene.title+"\n    "+verdict)
	}
	return d.finish(ctx, verdicts)
}

func (d *demo) submit(preload bool) error {
	root := toolchain.Checkout()
	variables := []string{"python=" + filepath.Join(root, ".tools/python/torch/bin/python"), "steps=1000000"}
	if !preload {
		variables = append(variables, "preload=[]")
	}
	job, err := devcluster.ParseJob(d.cluster.Tools.Nomad, jobFile, root, variables...)
	if err != nil {
		return err
	}
	_, _, err = d.cluster.Nomad.Jobs().Register(job, nil)
	return err
}

func (d *demo) scale(count int) error {
	_, _, err := d.cluster.Nomad.Jobs().Scale(jobID, "workers", &count, "", false, nil, nil)
	return err
}

func (d *demo) killMaster() error {
	run, err := devcluster.ReadRun(d.cluster.Consul, nomad.DefaultNamespace, jobID)
	if err != nil {
		return err
	}
	agents := d.cluster.Agents(run.Generation.Seats[0].Alloc)
	if len(agents) == 0 {
		return errors.New("rank 0 has no agent")
	}
	for _, process := range append(agents, devcluster.Descendants(agents[0].Pid)...) {
		// A worker dies with its agent, and may be gone already.
		if err := syscall.Kill(process.Pid, syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	return nil
}

func (d *demo) finish(ctx context.Context, verdicts []string) error {
	d.announce("nomad job stop train")
	if _, _, err := d.cluster.Nomad.Jobs().Deregister(jobID, false, nil); err != nil {
		return err
	}
	if err := d.follow(ctx, func() bool { return d.live == 0 }); err != nil {
		return err
	}
	p := d.progress
	if p.lastLoss >= p.firstLoss {
		return fmt.Errorf("the loss went from %.4f to %.4f", p.firstLoss, p.lastLoss)
	}
	d.announce(fmt.Sprintf("Done: %d steps through two resizes and a kill, with no checkpoint. The loss fell from %.2f to %.2f", p.done, p.firstLoss, p.lastLoss))
	fmt.Println(strings.Join(verdicts, "\n"))
	return nil
}
