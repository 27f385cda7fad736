// A stand-in for HashiCorp's nomad-device-nvidia on a machine without GPUs. Like that plugin,
// it hands over NVIDIA_VISIBLE_DEVICES and nothing else.
package main

import (
	"context"
	"strings"

	"google.golang.org/protobuf/types/known/emptypb"

	"nomad-driver-elastic/internal/nomadplugin"
	"nomad-driver-elastic/internal/nomadplugin/pb"
	"nomad-driver-elastic/internal/nomadplugin/schema"
)

type plugin struct {
	pb.UnimplementedDevicePluginServer
}

func group(model string, ids ...string) *pb.DeviceGroup {
	g := &pb.DeviceGroup{Vendor: "nvidia", DeviceType: "gpu", DeviceName: model}
	for _, id := range ids {
		g.Devices = append(g.Devices, &pb.DeviceInstance{Id: id, Healthy: true})
	}
	return g
}

func (plugin) Fingerprint(_ *emptypb.Empty, stream pb.DevicePlugin_FingerprintServer) error {
	err := stream.Send(&pb.DeviceFingerprint{Groups: []*pb.DeviceGroup{group("whole", "GPU-aa", "GPU-bb"), group("slice", "MIG-cc", "MIG-dd")}})
	<-stream.Context().Done()
	return err
}

func (plugin) Reserve(_ context.Context, args *pb.ReserveArgs) (*pb.ReserveReply, error) {
	env := map[string]string{"NVIDIA_VISIBLE_DEVICES": strings.Join(args.GetDeviceIds(), ",")}
	return &pb.ReserveReply{Reservation: &pb.Reservation{Envs: env}}, nil
}

func (plugin) Stats(_ *pb.DeviceStatsArgs, stream pb.DevicePlugin_StatsServer) error {
	<-stream.Context().Done()
	return nil
}

func main() {
	nomadplugin.ServeDevice(nomadplugin.Plugin{
		Name:      "nvidia-gpu",
		Version:   "1.0.0",
		Schema:    schema.Object{"enabled": schema.Attr(schema.Bool)}.Spec(),
		Configure: func(*pb.ConfigArgs) error { return nil },
		Logger:    nomadplugin.NewLogger(),
	}, plugin{})
}
