package cli

import (
	"context"
	"fmt"
	"io"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/dev/toolchain"
)

const maxDevClients = 64

func newDevCommand() *cobra.Command {
	var options devcluster.Options
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a local cluster with the plugins loaded",
		Long: `Runs Consul, a Nomad server and Nomad clients on loopback until Ctrl-C, then removes them and all that they ran.
Nomad and Consul are taken from PATH, or else downloaded. The cluster has no ACLs: any local user can run jobs on it as you.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Clients < 1 || options.Clients > maxDevClients {
				return fmt.Errorf("--clients is %d: it must be from 1 to %d", options.Clients, maxDevClients)
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
			defer stop()
			return runDev(ctx, options, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	cmd.Flags().IntVar(&options.Clients, "clients", 2, "number of Nomad clients")
	cmd.Flags().StringVar(&options.Client.Driver, "driver-config", "", "HCL to add to the driver's config block")
	cmd.Flags().StringVar(&options.Client.Device, "device-config", "", "HCL to add to the device plugin's config block")
	return cmd
}

func runDev(ctx context.Context, options devcluster.Options, out, progress io.Writer) (err error) {
	if options.Tools, err = toolchain.Find(ctx, progress); err != nil {
		return err
	}
	_, _ = fmt.Fprintln(progress, "Starting Consul, a Nomad server and its clients...")
	cluster, err := devcluster.Start(ctx, options)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(out, `
Nomad   %s/ui
Consul  %s/ui (DNS on %s)
Logs    %s/*/agent.log

In another terminal:

%s
Ready. Ctrl-C stops the cluster and removes it.
`, cluster.NomadAddr, cluster.ConsulAddr, cluster.DNSAddr, cluster.Dir, cluster.ShellExports())
	<-ctx.Done()
	_, _ = fmt.Fprintln(progress, "Stopping...")
	return cluster.Close()
}
