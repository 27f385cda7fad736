package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"nomad-driver-elastic/internal/dev/devcluster"
)

// By default a member is lost after 5 s of silence. A short join timeout would do as well as this,
// but also drops live members that end a step late.
var tunedLighthouse = []string{"--heartbeat_timeout_ms=100", "--quorum_tick_ms=10"}

// openTorchft runs one replica group on each member. A shell stands in for its launcher, and restarts it at once.
func openTorchft(t *trial) (launcher, error) {
	p, err := newPeer(t)
	if err != nil {
		return nil, err
	}
	address, err := p.startLighthouse(tunedLighthouse...)
	if err != nil {
		return nil, errors.Join(err, p.close())
	}
	p.command = func(int) []string {
		return slices.Concat([]string{"/bin/sh", "-c", `while :; do "$@"; done`, "sh", t.python(torchft)}, t.args, []string{"--meet", address, "--heartbeat-ms=20"})
	}
	return p, nil
}

func (p *peer) startLighthouse(options ...string) (address string, err error) {
	port, err := freePort()
	if err != nil {
		return "", err
	}
	address = fmt.Sprint("127.0.0.1:", port)
	argv := []string{filepath.Join(filepath.Dir(p.python(torchft)), "torchft_lighthouse"), "--bind=" + address, fmt.Sprint("--min_replicas=", fullSize-1)}
	if _, err := p.machine.Start(devcluster.Command{Log: filepath.Join(p.dir, "lighthouse.log"), Argv: append(argv, options...)}); err != nil {
		return "", err
	}
	return "http://" + address, until(p.ctx, time.Minute, "Lighthouse", func() bool { return listening(port) })
}
