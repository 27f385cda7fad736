package framework

import "fmt"

// jax makes a bare jax.distributed.initialize() work. JAX has no variables of its own for
// the process id and count, so it is given those that it would get from Open MPI.
var jax = contract{
	inspect: func(Task) (Traits, error) { return Traits{}, nil },
	prepare: prepareJAX,
	assign:  assignJAX,
}

func prepareJAX(t Task, localRank int, env environment) {
	env.setInt(localRank, "OMPI_COMM_WORLD_LOCAL_RANK")
	env.setInt(t.Workers, "OMPI_COMM_WORLD_LOCAL_SIZE")
	if share := deviceShare(t, localRank); len(share) > 0 {
		env["JAX_LOCAL_DEVICE_IDS"] = joinInts(share)
	}
	preferInterface(t, env)
}

func assignJAX(w *world, launches []Launch) error {
	scheme := "tcp"
	if isIPv6(w.all.masterAddress()) {
		scheme = "tcp6"
	}
	for i, l := range launches {
		launches[i].Store = w.storeFor(l.Rank)
		env := environment(l.Env)
		env["JAX_COORDINATOR_ADDRESS"] = w.all.master()
		env["OMPI_MCA_orte_hnp_uri"] = fmt.Sprintf("0.0;%s://%s", scheme, w.all.master())
		env.setInt(l.Rank, "OMPI_COMM_WORLD_RANK")
		env.setInt(w.all.size, "OMPI_COMM_WORLD_SIZE")
		bypassProxy(env, []string{w.all.masterAddress()})
	}
	return nil
}
