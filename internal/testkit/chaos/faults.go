package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
	"nomad-driver-elastic/internal/testkit/chaos/check"
)

// errNoTarget means that a fault found nothing to hit, and did nothing.
var errNoTarget = errors.New("nothing to hit")

// repair undoes a fault. It is nil for one that the cluster must mend by itself.
type repair func() error

// injectOn puts a fault on one host.
func (r *rig) injectOn(h *host, kind check.Kind) (repair, error) {
	agents := h.agents()
	if len(agents) == 0 {
		return nil, errNoTarget
	}
	member := append(agents[:1:1], devcluster.Descendants(agents[0].Pid)...)
	switch kind {
	case check.KillWorker:
		return nil, signalAll(devcluster.Workers(agents[0].Pid), syscall.SIGKILL)
	case check.KillAgent:
		return nil, signalAll(agents, syscall.SIGKILL)
	case check.KillPlugin:
		return nil, signalAll(h.find(devcluster.Process.IsPlugin), syscall.SIGKILL)
	case check.KillClient:
		h.nomad.Stop(syscall.SIGKILL)
		return h.startNomad, nil
	case check.FreezeMember:
		return freeze(member)
	case check.FreezeMachine:
		return freeze(h.machine.Processes())
	case check.Partition:
		return h.reconnect, h.cutOff(subnet + "0/24")
	case check.CutFromConsul:
		return h.reconnect, h.cutOff(addresses(r.consulServers)...)
	case check.CutFromPeers:
		return h.reconnect, h.cutOff(addresses(r.hosts)...)
	case check.KillMachine:
		// Cut off first, as a machine that loses power closes no connection.
		reboot := func() error {
			if err := errors.Join(h.reconnect(), h.powerOn()); err != nil {
				return err
			}
			return h.startNomad()
		}
		return reboot, errors.Join(h.cutOff(subnet+"0/24"), h.machine.Close())
	}
	return nil, fmt.Errorf("unknown fault %q", kind)
}

// signalAll returns errNoTarget if none of the processes was there to get the signal.
func signalAll(processes []devcluster.Process, sig syscall.Signal) error {
	err := errNoTarget
	for _, process := range processes {
		if syscall.Kill(process.Pid, sig) == nil {
			err = nil
		}
	}
	return err
}

func freeze(processes []devcluster.Process) (repair, error) {
	thaw := func() error {
		_ = signalAll(processes, syscall.SIGCONT)
		return nil
	}
	return thaw, signalAll(processes, syscall.SIGSTOP)
}

func (r *rig) killConsulLeader() (*host, repair, error) {
	leader, err := r.consul.Status().Leader()
	i := slices.IndexFunc(r.consulServers, func(h *host) bool { return strings.HasPrefix(leader, h.address+":") })
	if err != nil || i < 0 {
		return nil, nil, errNoTarget
	}
	h := r.consulServers[i]
	h.consul.Stop(syscall.SIGKILL)
	return h, h.startConsul, nil
}

// other returns whichever of the job's two sizes this is not.
func other(size int) int { return minMembers + maxMembers - size }

func (r *rig) scale() error {
	r.count = other(r.count)
	_, _, err := r.nomad.Jobs().Scale(jobID, "workers", &r.count, "", false, nil, nil)
	return err
}

func (r *rig) editNP(ctx context.Context) error {
	r.npMax = other(r.npMax)
	return await(ctx, "Consul to take the np key", func() error {
		return r.keys.SetNP(ctx, "np", run.NP{Min: minMembers, Max: r.npMax})
	})
}
