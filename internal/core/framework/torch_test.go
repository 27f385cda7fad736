package framework

import "testing"

func TestTorchRanksWithInterleavedRoles(t *testing.T) {
	limit := func(t *Task) { t.Config.Policy.MaxRestarts = 5 }
	launches := mustLaunch(t, member("torch", "trainer", 2), member("torch", "reader", 1), member("torch", "trainer", 3, limit))
	wantColumn(t, launches, "RANK", "0 | 1 | 2 | 3 | 4 | 5")
	wantColumn(t, launches, "ROLE_RANK", "0 | 1 | 0 | 2 | 3 | 4")
	wantColumn(t, launches, "OMP_NUM_THREADS", "1 | 1 |  | 1 | 1 | 1")
	wantEnv(t, launches[4], vars{
		"WORLD_SIZE": "6", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "3", "GROUP_RANK": "2", "GROUP_WORLD_SIZE": "3",
		"ROLE_NAME": "trainer", "ROLE_WORLD_SIZE": "5", "MASTER_ADDR": "10.0.0.1", "MASTER_PORT": "9000",
		"TORCHELASTIC_RUN_ID": "job", "TORCHELASTIC_RESTART_COUNT": "1", "TORCHELASTIC_MAX_RESTARTS": "5",
		"TORCHELASTIC_ERROR_FILE": launches[4].ErrorFile, "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
		"CROSS_RANK": "2", "CROSS_SIZE": "3", "LOCAL_SIZE": "3", "ACCELERATE_USE_CPU": "true",
		"GLOO_SOCKET_IFNAME": "eth1", "NCCL_SOCKET_IFNAME": unset,
	})
	wantColumn(t, launches[:2], "TORCHELASTIC_ERROR_FILE", "/shared/error.0.json | /shared/error.1.json")
}

func TestUserWinsOverDefaultsButNotOverRanks(t *testing.T) {
	env := vars{"GLOO_SOCKET_IFNAME": "ib0", "OMP_NUM_THREADS": "8", "RANK": "9", "MASTER_PORT": "1", "TORCHELASTIC_USE_AGENT_STORE": "True"}
	wantEnv(t, mustLaunch(t, member("torch", "trainer", 2, withEnv(env)))[1], vars{
		"GLOO_SOCKET_IFNAME": "ib0", "OMP_NUM_THREADS": "8", "RANK": "1", "MASTER_PORT": "9000", "TORCHELASTIC_USE_AGENT_STORE": "False",
	})
}

func TestTorchWorkersSeeAllDevices(t *testing.T) {
	chosen := func(t *Task) { t.Config.Interface = "eth1" }
	launches := mustLaunch(t, member("torch", "trainer", 3, withGPUs("4", "7"), chosen))
	wantColumn(t, launches, "CUDA_VISIBLE_DEVICES", "4,7 | 4,7 | 4,7")
	wantColumn(t, launches, "ELASTIC_DEVICE_INDEX", "0 | 1 | 0")
	wantEnv(t, launches[0], vars{"ACCELERATE_USE_CPU": unset, "NCCL_SOCKET_IFNAME": "=eth1"})
}
