package driver

import (
	"context"
	"fmt"
	"strings"
	"time"

	"nomad-driver-elastic/internal/base/retry"
	"nomad-driver-elastic/internal/base/version"
	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/nomadjob"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/host/sandbox"
	"nomad-driver-elastic/internal/host/users"
	"nomad-driver-elastic/internal/nomadplugin"
)

const (
	// probeInterval holds while the driver is healthy. After a failure the pauses start short and grow.
	probeInterval                      = 5 * time.Second
	firstProbePause, longestProbePause = 500 * time.Millisecond, probeInterval
	probeTimeout                       = 10 * time.Second

	attributePrefix = "driver.elastic."
)

func (d *driver) Fingerprint(ctx context.Context, send func(nomadplugin.Fingerprint) error) error {
	s, err := d.currentSettings()
	if err != nil {
		return err
	}
	d.background.Do(func() { go d.runBackground(context.Background(), s) })

	enforced, notEnforced := sandbox.Probe()
	attributes := map[string]nomadplugin.Attribute{
		attributePrefix + "version":       nomadplugin.String(version.Version),
		attributePrefix + "prefix":        nomadplugin.String(s.Prefix),
		attributePrefix + "consul":        nomadplugin.Bool(s.Consul.Enabled),
		attributePrefix + "prepares":      nomadplugin.Bool(true),
		attributePrefix + "images":        nomadplugin.Bool(sandbox.CanUseImages()),
		attributePrefix + "locked_memory": nomadplugin.String(d.lockedMemory),
		attributePrefix + "default_user":  nomadplugin.String(s.DefaultOf(users.AnyNamespace)),
	}
	for _, block := range s.Namespaces {
		if block.Name != users.AnyNamespace {
			attributes[attributePrefix+"default_user."+block.Name] = nomadplugin.String(s.DefaultOf(block.Name))
		}
	}
	for name, value := range enforced {
		attributes[attributePrefix+"enforces."+name] = nomadplugin.Bool(value)
	}
	healthy := "Healthy"
	if len(notEnforced) > 0 {
		healthy += "; not enforced: " + strings.Join(notEnforced, ", ")
	}

	var sent nomadplugin.Fingerprint
	nomadAPI := newNomadHealth(time.Now())
	pauses := retry.New(firstProbePause, longestProbePause)
	for {
		current := nomadplugin.Fingerprint{Attributes: attributes, Healthy: true, Description: healthy}
		pause := probeInterval
		if err := s.probe(ctx, nomadAPI); err != nil {
			current.Healthy, current.Description, pause = false, err.Error(), pauses.Next()
		} else if !nomadAPI.answered && s.Consul.Enabled {
			pause = pauses.Next()
		} else {
			pauses.Reset()
		}
		// The attributes never change, and the description says whether the driver is healthy.
		if current.Description != sent.Description {
			if err := send(current); err != nil {
				return err
			}
			sent = current
		}
		if !wake.Sleep(ctx, pause) {
			return nil
		}
	}
}

// probe says why no task could start here.
func (s *settings) probe(ctx context.Context, nomadAPI *nomadHealth) error {
	if err := s.prepareStateDir(); err != nil {
		return err
	}
	nomad, err := s.clients.Nomad()
	// A static job that sets its address needs neither Consul nor Nomad's API.
	if err != nil || !s.Consul.Enabled {
		return err
	}
	consul, err := s.clients.Consul()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := store.Probe(ctx, consul, s.Prefix); err != nil {
		return fmt.Errorf("cannot reach Consul: %w", err)
	}
	if err := nomadAPI.judge(nomadjob.Probe(ctx, nomad, !s.Nomad.IdentityOnly), time.Now()); err != nil {
		return fmt.Errorf("cannot use Nomad's API; check the plugin's nomad block: %w", err)
	}
	return nil
}
