// Package nomadplugin serves a task driver or a device plugin to Nomad. It offers Nomad's wire
// protocol as plain Go types, so that no other package needs the generated ones in pb.
package nomadplugin

import (
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"nomad-driver-elastic/internal/nomadplugin/pb"
	"nomad-driver-elastic/internal/nomadplugin/schema"
)

const apiVersion = "v0.1.0"

var handshake = plugin.HandshakeConfig{
	ProtocolVersion:  2,
	MagicCookieKey:   "NOMAD_PLUGIN_MAGIC_COOKIE",
	MagicCookieValue: "e4327c2e01eabfd75a8a67adb114fb34a757d57eee7728d857a8cec6e91a7255",
}

// Plugin is what drivers and device plugins have in common.
type Plugin struct {
	// Name is what a jobspec calls a driver.
	Name    string
	Version string
	// Schema describes the config block in the Nomad agent's configuration.
	Schema schema.Object
	// Configure receives that block. Nomad also calls it in processes that it ends
	// straight away, so it must have no lasting effect.
	Configure func(Config) error
	Logger    hclog.Logger
}

// NewLogger returns a logger whose lines Nomad takes into its own log, with their levels.
func NewLogger() hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: hclog.Trace, JSONFormat: true})
}

// LaunchedByNomad reports whether this process was started as a plugin.
func LaunchedByNomad(getenv func(string) string) bool {
	return getenv(handshake.MagicCookieKey) == handshake.MagicCookieValue
}

// ServeDriver serves a task driver until Nomad ends it. taskSchema describes a task's config block.
func ServeDriver(p Plugin, taskSchema schema.Object, driver Driver) {
	server := driverServer{driver: driver, taskSchema: taskSchema}
	serve(p, pb.PluginType_PLUGIN_TYPE_DRIVER, "driver", func(s *grpc.Server) { pb.RegisterDriverServer(s, server) })
}

// ServeDevice serves a device plugin until Nomad ends it.
func ServeDevice(p Plugin, device DevicePlugin) {
	server := deviceServer{plugin: device}
	serve(p, pb.PluginType_PLUGIN_TYPE_DEVICE, "device", func(s *grpc.Server) {
		pb.RegisterDevicePluginServer(s, server)
	})
}

func serve(p Plugin, kind pb.PluginType, name string, register func(*grpc.Server)) {
	registerBase := func(s *grpc.Server) { pb.RegisterBasePluginServer(s, base{plugin: p, kind: kind}) }
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: handshake,
		Plugins: plugin.PluginSet{
			"base": service{register: registerBase},
			name:   service{register: register},
		},
		GRPCServer: plugin.DefaultGRPCServer,
		Logger:     p.Logger,
	})
}

// service is the serving half of a go-plugin plugin.
type service struct {
	plugin.NetRPCUnsupportedPlugin
	register func(*grpc.Server)
}

func (s service) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	s.register(server)
	return nil
}

func (service) GRPCClient(context.Context, *plugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, errors.New("only Nomad is a client of this plugin")
}

type base struct {
	pb.UnimplementedBasePluginServer
	plugin Plugin
	kind   pb.PluginType
}

func (b base) PluginInfo(context.Context, *emptypb.Empty) (*pb.InfoReply, error) {
	return &pb.InfoReply{
		Type:              b.kind,
		PluginApiVersions: []string{apiVersion},
		PluginVersion:     b.plugin.Version,
		Name:              b.plugin.Name,
	}, nil
}

func (b base) ConfigSchema(context.Context, *emptypb.Empty) (*pb.SchemaReply, error) {
	return &pb.SchemaReply{Spec: b.plugin.Schema.Spec()}, nil
}

func (b base) SetConfig(_ context.Context, args *pb.ConfigArgs) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, b.plugin.Configure(decodeConfig(args))
}
