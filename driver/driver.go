// Package driver is the Nomad task driver. It is thin: it checks a task's config, starts an agent
// for it, and passes Nomad's calls on to that agent.
package driver

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"nomad-driver-elastic/internal/base/version"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/nomadplugin"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

type driver struct {
	pb.UnimplementedDriverServer
	log        hclog.Logger
	settings   atomic.Pointer[settings]
	events     eventQueue
	background sync.Once

	mu    sync.Mutex
	tasks map[string]*task
}

// Serve runs the plugin until Nomad ends it. The tasks go on.
func Serve() {
	d := &driver{log: nomadplugin.NewLogger(), events: make(eventQueue), tasks: map[string]*task{}}
	nomadplugin.ServeDriver(nomadplugin.Plugin{
		Name: nomadjob.DriverName, Version: version.Version, Schema: pluginSchema.Spec(), Configure: d.configure, Logger: d.log,
	}, d)
}

func (d *driver) TaskConfigSchema(context.Context, *emptypb.Empty) (*pb.SchemaReply, error) {
	return &pb.SchemaReply{Spec: taskSchema.Spec()}, nil
}

func (d *driver) Capabilities(context.Context, *emptypb.Empty) (*pb.CapabilitiesReply, error) {
	return &pb.CapabilitiesReply{Capabilities: &pb.DriverCapabilities{
		SendSignals:           true,
		Exec:                  true,
		NetworkIsolationModes: []pb.NetMode{pb.NetMode_NET_MODE_HOST, pb.NetMode_NET_MODE_GROUP},
	}}, nil
}

// task finds a task. Nomad recognises the error by its text.
func (d *driver) task(id string) (*task, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if t := d.tasks[id]; t != nil {
		return t, nil
	}
	return nil, status.Error(codes.NotFound, "task not found for given id")
}

// liveTasks returns the tasks whose agents have not ended.
func (d *driver) liveTasks() []*task {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(d.tasks)), (*task).ended)
}
