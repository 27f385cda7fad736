package nomadplugin

import (
	"context"

	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"nomad-driver-elastic/internal/nomadplugin/pb"
)

// deviceServer translates between Nomad's messages and a DevicePlugin.
type deviceServer struct {
	pb.UnimplementedDevicePluginServer
	plugin DevicePlugin
}

func (s deviceServer) Fingerprint(_ *emptypb.Empty, stream pb.DevicePlugin_FingerprintServer) error {
	return s.plugin.Fingerprint(stream.Context(), func(groups []DeviceGroup) error {
		reply := &pb.DeviceFingerprint{}
		for _, group := range groups {
			reply.Groups = append(reply.Groups, group.encode())
		}
		return stream.Send(reply)
	})
}

func (g DeviceGroup) encode() *pb.DeviceGroup {
	group := &pb.DeviceGroup{
		Vendor: g.Name.Vendor, DeviceType: g.Name.Type, DeviceName: g.Name.Model,
		Attributes: encodeAttributes(g.Attributes),
	}
	for _, d := range g.Devices {
		instance := &pb.DeviceInstance{Id: d.ID, Healthy: d.Problem == "", HealthDescription: d.Problem}
		if d.PCIBusID != "" {
			instance.Locality = &pb.Locality{PciBusId: d.PCIBusID}
		}
		group.Devices = append(group.Devices, instance)
	}
	return group
}

func (s deviceServer) Reserve(_ context.Context, args *pb.ReserveArgs) (*pb.ReserveReply, error) {
	given, err := s.plugin.Reserve(args.GetDeviceIds())
	if err != nil {
		return nil, err
	}
	reservation := &pb.Reservation{Envs: given.Env}
	for _, m := range given.Mounts {
		reservation.Mounts = append(reservation.Mounts,
			&pb.ReservedMount{HostPath: m.HostPath, TaskPath: m.TaskPath, ReadOnly: m.ReadOnly})
	}
	for _, n := range given.Nodes {
		reservation.Devices = append(reservation.Devices,
			&pb.ReservedDevice{HostPath: n.HostPath, TaskPath: n.TaskPath, Permissions: n.Permissions})
	}
	return &pb.ReserveReply{Reservation: reservation}, nil
}

func (s deviceServer) Stats(args *pb.DeviceStatsArgs, stream pb.DevicePlugin_StatsServer) error {
	interval := args.GetCollectionInterval().AsDuration()
	return s.plugin.Stats(stream.Context(), interval, func(all []DeviceGroupStats) error {
		reply := &pb.DeviceStatsReply{}
		for _, group := range all {
			reply.Groups = append(reply.Groups, group.encode())
		}
		return stream.Send(reply)
	})
}

func (g DeviceGroupStats) encode() *pb.DeviceGroupStats {
	byID := make(map[string]*pb.DeviceStats, len(g.Devices))
	for id, stats := range g.Devices {
		values := make(map[string]*pb.StatValue, len(stats.Values))
		for name, value := range stats.Values {
			values[name] = value.encode()
		}
		byID[id] = &pb.DeviceStats{
			Summary: stats.Summary.encode(), Stats: &pb.StatObject{Attributes: values},
			Timestamp: timestamppb.New(stats.At),
		}
	}
	return &pb.DeviceGroupStats{Vendor: g.Name.Vendor, Type: g.Name.Type, Name: g.Name.Model, InstanceStats: byID}
}

func (v StatValue) encode() *pb.StatValue {
	if v.Text != "" {
		return &pb.StatValue{StringVal: wrapperspb.String(v.Text)}
	}
	value := &pb.StatValue{IntNumerator: wrapperspb.Int64(v.Number), Unit: v.Unit}
	if v.OutOf > 0 {
		value.IntDenominator = wrapperspb.Int64(v.OutOf)
	}
	return value
}
