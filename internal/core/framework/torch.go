package framework

import "fmt"

// torch gives workers what torchrun does, and what Accelerate and DeepSpeed add to that.
var torch = contract{
	inspect: func(Task) (Traits, error) { return Traits{}, nil },
	prepare: prepareTorch,
	assign:  assignTorch,
}

func prepareTorch(t Task, localRank int, env environment) {
	env.setInt(localRank, "LOCAL_RANK")
	env.setInt(t.Workers, "LOCAL_WORLD_SIZE", "LOCAL_SIZE")
	env["ROLE_NAME"] = t.Config.Role
	env.setInt(t.Config.Policy.MaxRestarts, "TORCHELASTIC_MAX_RESTARTS")
	// With "True", every worker would wait for a store that only torchrun's agent serves.
	env["TORCHELASTIC_USE_AGENT_STORE"] = "False"
	env.setDefault("TORCHELASTIC_RUN_ID", t.Job)
	env.setDefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
	if t.Workers > 1 {
		env.setDefault("OMP_NUM_THREADS", "1")
	}
	if len(t.Devices.IDs) == 0 {
		// Without this, each Accelerate worker on CPU trains alone and says nothing.
		env.setDefault("ACCELERATE_USE_CPU", "true")
	}
	preferInterface(t, env)
}

func assignTorch(w *world, launches []Launch) error {
	for i := range launches {
		l, env := &launches[i], environment(launches[i].Env)
		env.setInt(l.Rank, "RANK")
		env.setInt(w.all.size, "WORLD_SIZE")
		env.setInt(w.nodeRank, "GROUP_RANK", "CROSS_RANK")
		env.setInt(len(w.all.seats), "GROUP_WORLD_SIZE", "CROSS_SIZE")
		env.setInt(w.roleRank(i), "ROLE_RANK")
		env.setInt(w.ownRole().size, "ROLE_WORLD_SIZE")
		env["MASTER_ADDR"] = w.all.masterAddress()
		env.setInt(w.all.masterPort, "MASTER_PORT")
		env.setInt(w.generation.Restarts, "TORCHELASTIC_RESTART_COUNT")
		l.Store = w.storeFor(l.Rank)
		l.ErrorFile = w.path(fmt.Sprintf("error.%d.json", i))
		env["TORCHELASTIC_ERROR_FILE"] = l.ErrorFile
	}
	return nil
}
