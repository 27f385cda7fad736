package cli

import (
	"context"
	"fmt"
	"os/signal"
	"syscall"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"nomad-driver-elastic/internal/cli/display"
	"nomad-driver-elastic/internal/cli/launch"
	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/store"
)

type runCommand struct {
	options       launch.Options
	print, detach bool
	out, errs     *console
}

func newRunCommand(t target) *cobra.Command {
	var r runCommand
	cmd := &cobra.Command{
		Use:   "run [flags] SCRIPT [ARGS...]",
		Short: "Train without a jobspec",
		Long: `Ships the script with the modules that it imports, submits a job, shows its output and exits with its result. Ctrl-C stops the job.
It takes the flags of torchrun and of paddle.distributed.launch, with "-" or "_", and their variables.`,
		Example:               "  elastic run --nnodes 2:4 --nproc-per-node 8 train.py --lr 0.1",
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return usageError(cmd)
			}
			r.out, r.errs = newConsole(cmd.OutOrStdout()), newConsole(cmd.ErrOrStderr())
			cluster, err := t.connect()
			if err != nil {
				return err
			}
			return r.run(cmd.Context(), cluster, args)
		},
	}
	cmd.Flags().BoolVar(&r.print, "print", false, "write the jobspec instead of running it")
	cmd.Flags().BoolVarP(&r.detach, "detach", "d", false, "print the job's name and leave it running")
	r.options.Register(cmd.Flags())
	cmd.MarkFlagsMutuallyExclusive("print", "detach")
	return cmd
}

func (r *runCommand) run(ctx context.Context, cluster *remote.Cluster, command []string) error {
	if cluster.Namespace == nomad.AllNamespacesNamespace {
		return fmt.Errorf("--namespace %q: name the one to run in", cluster.Namespace)
	}
	clients := launch.ClientsOf(ctx, cluster)
	job, err := r.options.Job(command, cluster.Namespace, clients)
	switch {
	case err != nil:
		return err
	case clients.DevicesErr != nil && !r.print:
		return fmt.Errorf("whether the cluster has GPUs is unknown (--gpus-per-node skips the question): %w", clients.DevicesErr)
	case clients.DevicesErr != nil:
		r.errs.say("Warning: the jobspec asks for no GPUs (--gpus-per-node does), as %v", clients.DevicesErr)
	case clients.CoresErr != nil:
		r.errs.say("Warning: --nproc-per-node cpu counts this machine's cores, as %v", clients.CoresErr)
	}
	for _, note := range r.options.Notes {
		r.errs.say("%s", note)
	}
	if r.detach && len(job.Outputs) > 0 {
		return fmt.Errorf("--output needs the command to stay; after --detach, use `elastic fetch %s PATH`", job.Name)
	}

	interrupted, release := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer release()
	bar := r.errs.progressBar()
	sent, err := job.Upload(interrupted, bar.show)
	if bar.clear(); err != nil {
		return err
	}
	if r.print {
		if note := job.SecretsNote(); note != "" {
			r.errs.say("%s", note)
		}
		return r.out.write(job.HCL())
	}
	if err := job.Submit(interrupted, cluster); err != nil {
		return err
	}
	if sent != "" {
		r.errs.say("%s", sent)
	}
	devices := "no devices"
	if job.Devices > 0 {
		devices = display.Count(job.Devices, job.Device)
	}
	r.errs.say("Submitted job %s: %s, np = %s, with %s and %d MiB for each member.", job.Name, job.Config.Framework, job.NP, devices, job.Memory)
	if r.detach && interrupted.Err() == nil {
		return r.out.write(job.Name + "\n")
	}
	attached := attachment{cluster: cluster, job: job, id: store.JobID{Namespace: job.Namespace, Job: job.Name}, out: r.out, errs: r.errs}
	return attached.follow(ctx, interrupted, release)
}
