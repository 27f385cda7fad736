package driver

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"nomad-driver-elastic/internal/base/version"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/nomadplugin"
	"nomad-driver-elastic/internal/nomadplugin/pb"
)

const (
	probeWhenHealthy   = 5 * time.Second
	probeWhenUnhealthy = time.Second
	probeTime          = 10 * time.Second
	attributePrefix    = "driver.elastic."
)

func (d *driver) Fingerprint(_ *emptypb.Empty, stream pb.Driver_FingerprintServer) error {
	s, err := d.currentSettings()
	if err != nil {
		return err
	}
	d.background.Do(func() { go d.runBackground(context.Background(), s) })

	enforced, notEnforced := sandbox.Probe()
	attributes := map[string]*pb.Attribute{
		attributePrefix + "version": nomadplugin.String(version.Version),
		attributePrefix + "prefix":  nomadplugin.String(s.Prefix),
		attributePrefix + "consul":  nomadplugin.Bool(s.Consul.Enabled),
	}
	for name, value := range enforced {
		attributes[attributePrefix+"enforces."+name] = nomadplugin.Bool(value)
	}
	healthy := "Healthy"
	if len(notEnforced) > 0 {
		healthy += "; not enforced: " + strings.Join(notEnforced, ", ")
	}

	var sent *pb.DriverFingerprint
	for {
		fingerprint := &pb.DriverFingerprint{Attributes: attributes, Health: pb.Health_HEALTH_HEALTHY, HealthDescription: healthy}
		pause := probeWhenHealthy
		if err := s.probe(stream.Context()); err != nil {
			fingerprint.Health, fingerprint.HealthDescription, pause = pb.Health_HEALTH_UNHEALTHY, err.Error(), probeWhenUnhealthy
			s.rereadFiles()
		}
		if !proto.Equal(fingerprint, sent) {
			if err := stream.Send(fingerprint); err != nil {
				return err
			}
			sent = fingerprint
		}
		if !wake.Sleep(stream.Context(), pause) {
			return nil
		}
	}
}

// probe says why no task could start here.
func (s *settings) probe(ctx context.Context) error {
	if err := s.prepareStateDir(); err != nil {
		return err
	}
	if _, err := s.nomadClient(); err != nil || !s.Consul.Enabled {
		return err
	}
	client, err := s.consulClient()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	if err := store.Probe(ctx, client, s.Prefix); err != nil {
		return fmt.Errorf("cannot reach Consul: %w", err)
	}
	return nil
}
