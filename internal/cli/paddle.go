package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/store"
)

// paddleFlags are those of `python -m paddle.distributed.elastic`. That form of scale and clean
// takes no arguments, and speaks to Consul alone.
type paddleFlags struct{ server, job, np string }

func (p *paddleFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&p.server, "elastic_server", "", "Paddle's form: Consul's HOST:PORT ($PADDLE_ELASTIC_SERVER)")
	flags.StringVar(&p.job, "job_id", "", "Paddle's form: the job ($PADDLE_ELASTIC_JOB_ID)")
	flags.StringVar(&p.np, "np", "", "Paddle's form: N or MIN:MAX ($PADDLE_ELASTIC_NP)")
}

// connect finds the job in the arguments, or else as Paddle's command does.
func (p *paddleFlags) connect(cmd *cobra.Command, t target, args []string) (*remote.Cluster, store.JobID, error) {
	if len(args) > 0 {
		if p.job != "" || p.np != "" {
			return nil, store.JobID{}, errors.New("give either arguments or --job_id and --np, not both")
		}
		return t.job(args[0], p.server)
	}
	job := cmp.Or(p.job, os.Getenv("PADDLE_ELASTIC_JOB_ID"))
	server := cmp.Or(p.server, t.given("consul-address"), os.Getenv("PADDLE_ELASTIC_SERVER"))
	switch {
	case job == "":
		return nil, store.JobID{}, fmt.Errorf("%w, or Paddle's --job_id", usageError(cmd))
	case strings.HasPrefix(server, "etcd://"):
		return nil, store.JobID{}, fmt.Errorf("--elastic_server %q: want Consul's HOST:PORT; no etcd is involved", server)
	}
	return t.job(job, server)
}

// size returns the np that was asked for. To Paddle, --np 0 means the variable's.
func (p *paddleFlags) size() string {
	if p.np == "" || p.np == "0" {
		return cmp.Or(os.Getenv("PADDLE_ELASTIC_NP"), p.np)
	}
	return p.np
}
