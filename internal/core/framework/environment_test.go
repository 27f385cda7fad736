package framework

import "testing"

func TestNCCLIsGuidedOnGPUs(t *testing.T) {
	infiniBand := func(t *Task) { t.InfiniBand = true }
	fenced := func(t *Task) { t.OwnHostID = "a1-x" }
	own := withEnv(vars{"NCCL_SOCKET_IFNAME": "bond0", "NCCL_HOSTID": "mine"})
	for _, framework := range []string{"torch", "paddle", "jax", "none"} {
		want := func(nic, hostID string, changes ...func(*Task)) {
			t.Helper()
			worker := mustLaunch(t, member(framework, "trainer", 1, changes...))[0]
			wantEnv(t, worker, vars{"NCCL_SOCKET_IFNAME": nic, "NCCL_HOSTID": hostID})
		}
		want("=eth1", unset, withGPUs("0"))
		want(unset, "a1-x", withGPUs("0"), infiniBand, fenced)
		want("bond0", "mine", withGPUs("0"), fenced, own)
		want(unset, unset, fenced)
	}
}
