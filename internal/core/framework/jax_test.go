package framework

import "testing"

func TestJAXLooksLikeOpenMPI(t *testing.T) {
	proxy := withEnv(vars{"https_proxy": "http://proxy", "no_proxy": "localhost"})
	launches := mustLaunch(t, member("jax", "trainer", 1, at("fd00::1")), member("jax", "trainer", 2, proxy))
	wantEnv(t, launches[2], vars{
		"JAX_COORDINATOR_ADDRESS": "[fd00::1]:9000", "OMPI_MCA_orte_hnp_uri": "0.0;tcp6://[fd00::1]:9000",
		"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "3", "OMPI_COMM_WORLD_LOCAL_RANK": "1",
		"JAX_LOCAL_DEVICE_IDS": unset, "no_grpc_proxy": "localhost,fd00::1",
	})
	wantEnv(t, launches[0], vars{"no_grpc_proxy": unset})
}

func TestJAXWorkersShareOutTheDevices(t *testing.T) {
	for workers, want := range map[int]string{1: "0,1,2,3", 2: "0,1 | 2,3", 3: "0 | 1 | 2", 5: "0 | 1 | 2 | 3 | 0"} {
		wantColumn(t, mustLaunch(t, member("jax", "trainer", workers, withGPUs("a", "b", "c", "d"))), "JAX_LOCAL_DEVICE_IDS", want)
	}
	slices := mustLaunch(t, member("jax", "trainer", 2, withGPUs("MIG-a", "MIG-b"), func(t *Task) { t.Devices.MIG = true }))
	wantColumn(t, slices, "JAX_LOCAL_DEVICE_IDS", "0 | 0")
	wantColumn(t, slices, "CUDA_VISIBLE_DEVICES", "MIG-a | MIG-b")
}
