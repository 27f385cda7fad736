package device

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"nomad-driver-elastic/internal/nomadplugin/pb"
)

const minStatsInterval = 100 * time.Millisecond

// Stats measures every device at the interval that Nomad asks for.
func (p *Plugin) Stats(args *pb.DeviceStatsArgs, stream pb.DevicePlugin_StatsServer) error {
	devices, _, err := p.configured()
	if err != nil {
		return err
	}
	ticker := time.NewTicker(max(args.GetCollectionInterval().AsDuration(), minStatsInterval))
	defer ticker.Stop()
	for {
		if err := stream.Send(measure(devices)); err != nil {
			return err
		}
		select {
		case <-stream.Context().Done():
			return nil
		case <-ticker.C:
		}
	}
}

func measure(devices *catalog) *pb.DeviceStatsReply {
	reply := &pb.DeviceStatsReply{}
	for _, members := range byGroup(devices.list()) {
		name := members[0].Group
		group := &pb.DeviceGroupStats{Vendor: name.Vendor, Type: name.Type, Name: name.Model, InstanceStats: map[string]*pb.DeviceStats{}}
		for _, e := range members {
			group.InstanceStats[e.ID] = deviceStats(e.Problem, devices.sources[e.source].Stats(e.Device))
		}
		reply.Groups = append(reply.Groups, group)
	}
	return reply
}

// deviceStats puts a fault in the summary, the one place where "nomad node status" shows it.
func deviceStats(problem string, stats []Stat) *pb.DeviceStats {
	health := &pb.StatValue{StringVal: wrapperspb.String("healthy")}
	if problem != "" {
		health.StringVal.Value = "unhealthy: " + problem
	}
	values := map[string]*pb.StatValue{"Health": health}
	for _, stat := range stats {
		values[stat.Name] = &pb.StatValue{IntNumerator: wrapperspb.Int64(stat.Value), Unit: stat.Unit}
		if stat.OutOf > 0 {
			values[stat.Name].IntDenominator = wrapperspb.Int64(stat.OutOf)
		}
	}
	summary := health
	if problem == "" && len(stats) > 0 {
		summary = values[stats[0].Name]
	}
	return &pb.DeviceStats{Summary: summary, Stats: &pb.StatObject{Attributes: values}, Timestamp: timestamppb.Now()}
}
