package nomadplugin

import (
	"cmp"

	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// Config is what Nomad tells a plugin when it loads it.
type Config struct {
	// Block is the plugin's config block, for its schema to decode.
	Block []byte
	// CoreMHz is what one busy core counts for in Nomad's unit of CPU.
	CoreMHz float64
}

func decodeConfig(args *pb.ConfigArgs) Config {
	return Config{Block: args.GetMsgpackConfig(), CoreMHz: coreMHz(args.GetNomadConfig().GetDriver().GetTopology())}
}

func coreMHz(topology *pb.Topology) float64 {
	var total uint64
	for _, core := range topology.GetCores() {
		total += cmp.Or(core.GetBaseSpeed(), core.GetMaxSpeed(), core.GetGuessSpeed())
	}
	return float64(cmp.Or(topology.GetOverrideTotalCompute(), total)) / float64(max(len(topology.GetCores()), 1))
}
