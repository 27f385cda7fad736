package framework

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	"nomad-driver-elastic/internal/core/grant"
)

// environment starts as the task's own. An assignment overrides what the user set; setDefault does not.
type environment map[string]string

func (e environment) setDefault(name, value string) {
	if _, set := e[name]; !set {
		e[name] = value
	}
}

func (e environment) setInt(value int, names ...string) {
	for _, name := range names {
		e[name] = strconv.Itoa(value)
	}
}

// BaseEnv returns the environment of a worker before any generation adds to it.
func BaseEnv(t Task, localRank int) map[string]string {
	env := make(environment, len(t.Env)+48)
	maps.Copy(env, t.Env)
	maps.Copy(env, t.Devices.Env(localRank))
	env.setDefault("PYTHONUNBUFFERED", "1")
	env["ELASTIC_ROLE"] = t.Config.Role
	env.setInt(localRank, "ELASTIC_LOCAL_RANK")
	env.setInt(t.Workers, "ELASTIC_LOCAL_SIZE")
	if len(t.Devices.IDs) > 0 {
		env.setInt(t.Devices.Position(localRank), "ELASTIC_DEVICE_INDEX")
	}
	guideNCCL(t, env)
	if c := contracts[t.Config.Framework]; c.prepare != nil {
		c.prepare(t, localRank, env)
	}
	return env
}

// setCommon adds what every worker learns of a generation, whatever its framework.
func setCommon(env environment, w *world, localRank int) {
	env["ELASTIC_GENERATION"] = strconv.FormatUint(w.generation.Number, 10)
	env.setInt(w.generation.Restarts, "ELASTIC_RESTART_COUNT")
	env.setInt(w.rank(localRank), "ELASTIC_RANK")
	env.setInt(w.all.size, "ELASTIC_WORLD_SIZE")
	env.setInt(w.nodeRank, "ELASTIC_NODE_RANK")
	env.setInt(len(w.all.seats), "ELASTIC_NUM_NODES")
	env.setInt(w.roleRank(localRank), "ELASTIC_ROLE_RANK")
	env.setInt(w.ownRole().size, "ELASTIC_ROLE_SIZE")
	env["ELASTIC_MASTER_ADDR"] = w.all.masterAddress()
	env.setInt(w.all.masterPort, "ELASTIC_MASTER_PORT")
	env["ELASTIC_WORLD_FILE"] = w.path(worldFileName)
}

// preferInterface points the collective libraries at the network that the members share.
func preferInterface(t Task, env environment) {
	if t.Interface == "" {
		return
	}
	// Gloo would take whatever the host name resolves to, which is often loopback.
	env.setDefault("GLOO_SOCKET_IFNAME", t.Interface)
	if t.Config.Interface != "" || t.Config.Address != "" {
		env.setDefault("NCCL_SOCKET_IFNAME", "="+t.Interface)
	}
}

// guideNCCL applies whatever the framework, as any of them may use NCCL on GPUs.
func guideNCCL(t Task, env environment) {
	if t.Devices.Type != grant.TypeGPU {
		return
	}
	// NCCL prefers ib* interfaces. Without one it takes nearly all the others, Nomad's bridge among
	// them, which has the same address on every host.
	if t.Interface != "" && !t.InfiniBand {
		env.setDefault("NCCL_SOCKET_IFNAME", "="+t.Interface)
	}
	// NCCL would map the memory of every GPU on its host, and those of another member are closed to it.
	if t.OwnHostID != "" {
		env.setDefault("NCCL_HOSTID", t.OwnHostID)
	}
}

// bypassProxy keeps gRPC from dialling peers through a proxy that is meant for downloads.
func bypassProxy(env environment, peers []string) {
	if cmp.Or(env["grpc_proxy"], env["https_proxy"], env["http_proxy"]) == "" {
		return
	}
	direct := strings.Join(peers, ",")
	if others := env["no_proxy"]; others != "" {
		direct = others + "," + direct
	}
	env.setDefault("no_grpc_proxy", direct)
}

// deviceShare returns the positions in its visible list that belong to a worker, for frameworks
// in which one process drives several devices. All workers of a member get equally many.
func deviceShare(t Task, localRank int) []int {
	visible := len(t.Devices.Visible(localRank))
	if visible == 0 {
		return nil
	}
	share := make([]int, max(visible/t.Workers, 1))
	for i := range share {
		share[i] = t.Devices.Position(localRank)*len(share) + i
	}
	return share
}

func joinInts(numbers []int) string {
	words := make([]string, len(numbers))
	for i, n := range numbers {
		words[i] = strconv.Itoa(n)
	}
	return strings.Join(words, ",")
}

// sequence returns count numbers from first upwards.
func sequence(first, count int) []int {
	numbers := make([]int, count)
	for i := range numbers {
		numbers[i] = first + i
	}
	return numbers
}
