package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/prometheus/procfs"

	"nomad-driver-elastic/internal/base/wake"
	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
	"nomad-driver-elastic/internal/dev/devcluster"
)

// quietTime without a request ends an event, so that the services' new tags count towards it. Writes
// are no sign: Consul spreads those for the checks' new output over the following minutes.
const quietTime = time.Second

// cost is a reading of all counters, or the difference of two.
type cost struct {
	seconds, requests, idle, received, writes, consulCPU, membersCPU float64
}

func (a cost) minus(b cost) cost {
	return cost{
		a.seconds - b.seconds, a.requests - b.requests, a.idle - b.idle, a.received - b.received,
		a.writes - b.writes, a.consulCPU - b.consulCPU, a.membersCPU - b.membersCPU,
	}
}

type result struct {
	size                 int
	failure, replacement []cost
	steady               cost
	storedBytes          int
}

type rig struct {
	*job
	cluster *devcluster.Cluster
}

func measure(ctx context.Context, cluster *devcluster.Cluster, size int) (measured result, err error) {
	ctx, cancel := context.WithCancel(ctx)
	r := rig{cluster: cluster, job: &job{
		ctx: ctx, address: cluster.ConsulAddr, size: size,
		starts: map[uint64]int{}, formed: make(chan time.Time, 1), exits: make(chan run.Exit, 1),
	}}
	defer r.running.Wait()
	defer cancel()
	measured.size = size
	if err := r.gather(); err != nil {
		return measured, err
	}
	if _, err := r.awaitGeneration(); err != nil {
		return measured, err
	}
	if err := r.awaitTags(); err != nil {
		return measured, err
	}
	measured.steady, err = r.watchSteady()
	if err != nil {
		return measured, err
	}
	for range *rounds {
		time.Sleep(rendezvous.QuickTime) // or the failure's time would be its back-off
		failure, err := r.event(func(n *node) { n.workers.end(&run.Failure{ExitCode: 1, At: time.Now()}) })
		if err != nil {
			return measured, err
		}
		replacement, err := r.event(func(n *node) { n.kill(); n.workers.end(nil) })
		if err := errors.Join(err, r.add()); err != nil {
			return measured, err
		}
		measured.failure = append(measured.failure, failure)
		measured.replacement = append(measured.replacement, replacement)
	}
	if want := 1 + 2**rounds; r.generations() != want {
		return measured, fmt.Errorf("%d generations formed where %d should have", r.generations(), want)
	}
	pairs, _, err := cluster.Consul.KV().List(jobID.Dir(store.DefaultPrefix), nil)
	for _, pair := range pairs {
		measured.storedBytes += len(pair.Key) + len(pair.Value)
	}
	return measured, err
}

// gather adds the members a few at a time, as one Consul agent has to register them all.
func (r rig) gather() error {
	const batch = 20
	for len(r.members) <= r.size {
		if err := r.add(); err != nil {
			return err
		}
		for deadline := time.Now().Add(patience); len(r.members)%batch == 0; {
			keys, _, err := r.cluster.Consul.KV().Keys(jobID.Dir(store.DefaultPrefix)+"members/", "", nil)
			if err == nil && len(keys) == len(r.members) {
				break
			}
			if time.Now().After(deadline) || !wake.Sleep(r.ctx, 50*time.Millisecond) {
				return errors.Join(fmt.Errorf("only %d of %d members joined", len(keys), len(r.members)), err)
			}
		}
	}
	return nil
}

// event measures the time from a fault to the last member's start of the next generation, and the
// rest up to the quiet after it.
func (r rig) event(inject func(*node)) (cost, error) {
	before, err := r.awaitQuiet()
	if err != nil {
		return cost{}, err
	}
	victim := r.victim()
	if victim == nil {
		return cost{}, errors.New("the generation did not last")
	}
	began := time.Now()
	inject(victim)
	formed, err := r.awaitGeneration()
	if err != nil {
		return cost{}, err
	}
	if !victim.workers.State().Running {
		// As the driver does for an agent that was killed.
		keys := store.Open(r.cluster.Consul, store.DefaultPrefix, jobID)
		if err := keys.Withdraw(r.ctx, victim.Self.ID, false); err != nil {
			return cost{}, err
		}
	}
	if err := r.awaitTags(); err != nil {
		return cost{}, err
	}
	after, err := r.awaitQuiet()
	spent := after.minus(before)
	spent.seconds = formed.Sub(began).Seconds()
	fmt.Fprintf(os.Stderr, "  generation %d after %.2f s and %.0f requests\n",
		r.generations(), spent.seconds, spent.requests)
	return spent, err
}

// awaitTags returns when the catalog shows every member in the latest generation.
func (r rig) awaitTags() error {
	tag := fmt.Sprintf("generation-%d", r.generations())
	for deadline := time.Now().Add(patience); time.Now().Before(deadline) && wake.Sleep(r.ctx, quietTime); {
		instances, _, err := r.cluster.Consul.Catalog().Service(jobID.Service(), tag, nil)
		if err != nil || len(instances) >= r.size {
			return err
		}
	}
	return fmt.Errorf("the catalog never showed %s", tag)
}

func (r rig) watchSteady() (cost, error) {
	before, err := r.awaitQuiet()
	if err != nil {
		return cost{}, err
	}
	wake.Sleep(r.ctx, *steady)
	after, err := r.read()
	return after.minus(before), errors.Join(err, r.ctx.Err())
}

func (r rig) awaitQuiet() (cost, error) {
	last, err := r.read()
	for deadline := time.Now().Add(patience); err == nil && wake.Sleep(r.ctx, quietTime); {
		var now cost
		now, err = r.read()
		if now.requests == last.requests {
			return now, err
		}
		last = now
		if time.Now().After(deadline) {
			return now, errors.New("the members never fall quiet")
		}
	}
	return cost{}, errors.Join(err, r.ctx.Err())
}

func (r rig) read() (cost, error) {
	self, err := r.cluster.Consul.Agent().Self()
	if err != nil {
		return cost{}, err
	}
	raft, _ := self["Stats"]["raft"].(map[string]any)
	writes, writesErr := strconv.ParseFloat(fmt.Sprint(raft["last_log_index"]), 64)
	consulCPU, consulErr := cpuTime(r.cluster.ConsulPid())
	membersCPU, membersErr := cpuTime(os.Getpid())
	return cost{
		seconds: float64(time.Now().UnixMilli()) / 1000, writes: writes, consulCPU: consulCPU, membersCPU: membersCPU,
		requests: float64(r.meter.requests.Load()), idle: float64(r.meter.idle.Load()),
		received: float64(r.meter.received.Load()),
	}, errors.Join(writesErr, consulErr, membersErr)
}

func cpuTime(pid int) (float64, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	stat, err := proc.Stat()
	return stat.CPUTime(), err
}
