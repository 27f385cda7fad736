package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

const (
	// One for each of two cores, so that ranks do not queue for them.
	costRanks = 2
	// In a lap each job has one turn.
	warmUpLaps, costLaps = 2, 24
)

// A contender is a job of scripts/speed_state.py. The first is what the others are compared with.
type contender struct {
	row, keeper string
}

// The second bare job shows what noise alone makes of the comparison.
var contenders = []contender{{ofBare, keepNothing}, {ofControl, keepNothing}, {ofElastic, keepElastic}, {ofTorchft, torchft}}

// measureStepCost has jobs that differ only in their keeper take short turns.
func measureStepCost(ctx context.Context, b *bench, name string, width, stepsInTurn int) (err error) {
	jobs := make([][]trainer, len(contenders))
	// The jobs end first, or the driver would take its ranks' exit for a failure.
	defer func() {
		for _, rank := range slices.Concat(jobs...) {
			_ = rank.Close()
		}
	}()
	listeners := make([]*net.TCPListener, len(contenders))
	for i, c := range contenders {
		if listeners[i], err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}); err != nil {
			return err
		}
		defer func() { _ = listeners[i].Close() }()
		job, openErr := c.open(ctx, b, width, listeners[i].Addr().(*net.TCPAddr).Port)
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, job.close()) }()
		if err := job.start(costRanks); err != nil {
			return err
		}
	}
	for i, listener := range listeners {
		for range costRanks {
			rank, err := acceptTrainer(listener)
			if err != nil {
				return fmt.Errorf("%s: %w", name+contenders[i].row, err)
			}
			jobs[i] = append(jobs[i], rank)
		}
	}
	for lap := range warmUpLaps + costLaps {
		turns := make([]stepTimes, len(jobs))
		// Shuffled, as a job may pay for what the one before it left to do.
		for _, i := range rand.Perm(len(jobs)) {
			if turns[i], err = takeTurn(jobs[i], stepsInTurn); err != nil {
				return fmt.Errorf("%s: %w", name+contenders[i].row, err)
			}
		}
		if lap < warmUpLaps {
			continue
		}
		for i, c := range contenders {
			b.results.add(name+c.row, stepTime, turns[i].whole)
			// State does nearly all its work there, and torchft does not.
			if c.keeper != torchft {
				b.results.add(name+c.row, betweenSteps, turns[i].between)
			}
		}
	}
	return nil
}

func (c contender) open(ctx context.Context, b *bench, width, port int) (launcher, error) {
	t, err := newTrial(ctx, b, "", "torch")
	if err != nil {
		return nil, err
	}
	args := t.keeperArgs("speed_state", c.keeper, width)
	env := map[string]string{
		"BENCH_PORT": strconv.Itoa(port),
		// Whether glibc gives a step's memory back differs from process to process, and outweighs what is being measured.
		"MALLOC_MMAP_THRESHOLD_": strconv.Itoa(32 * mebibyte), "MALLOC_TRIM_THRESHOLD_": strconv.Itoa(1024 * mebibyte),
	}
	if c.keeper == keepElastic {
		e := newElastic(t, args...)
		e.keepState()
		e.task().Config["np"] = strconv.Itoa(costRanks)
		maps.Copy(e.task().Env, env)
		return e, nil
	}
	p, err := newPeer(t)
	if err != nil {
		return nil, err
	}
	p.extra = env
	command := func(environment, meet string) []string {
		return slices.Concat([]string{t.python(environment)}, args, []string{"--meet", meet})
	}
	p.command = func(rank int) []string {
		return command("torch", fmt.Sprintf("file://%s?rank=%d&world_size=%d", filepath.Join(t.dir, "store"), rank, costRanks))
	}
	if c.keeper == torchft {
		address, err := p.startLighthouse()
		if err != nil {
			return nil, errors.Join(err, p.close())
		}
		p.command = func(int) []string { return command(torchft, address) }
	}
	return p, nil
}

// stepTimes are the seconds for a step, and for the part of it between two turns of the loop.
type stepTimes struct{ whole, between float64 }

// takeTurn returns the times of the slowest rank.
func takeTurn(ranks []trainer, steps int) (slowest stepTimes, err error) {
	for _, rank := range ranks {
		if err := rank.SetDeadline(time.Now().Add(time.Minute)); err != nil {
			return slowest, err
		}
		if _, err := fmt.Fprintln(rank, steps); err != nil {
			return slowest, err
		}
	}
	for _, rank := range ranks {
		var own stepTimes
		if _, err := fmt.Fscanln(rank, &own.whole, &own.between); err != nil {
			return slowest, err
		}
		slowest = stepTimes{max(slowest.whole, own.whole), max(slowest.between, own.between)}
	}
	return slowest, nil
}
